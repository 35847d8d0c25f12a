"""The tables of unit spellings, currencies and multipliers that `units` looks suffixes up in.

A "family" is a group of units that the pint library may convert between, and two units convert only if one family holds
both. So `m` is a metre beside `km`, a minute beside `h`, and neither beside `y`. A lower-case spelling matches in any
case, and one with a capital only as written, which keeps MW and mW apart. Units whose size depends on the country, such
as the gallon and the ton, are left out.
"""

# Each family maps pint's name of a unit to its spellings.
_LENGTH = {
    "m": "m|meter|metre|米",
    "km": "km|kilometer|kilometre|公里|千米",
    "cm": "cm|centimeter|centimetre|厘米",
    "mm": "mm|millimeter|millimetre|毫米",
    "um": "μm|um",
    "nm": "nm",
    "mile": "mi|mile",
    "yard": "yd|yard",
    "foot": "ft|foot|feet",
    "inch": "in|inch|inches",
}
_AREA = {
    "m^2": "m^2|sqm|sq m|平米|平方米",
    "km^2": "km^2|sq km",
    "cm^2": "cm^2",
    "ft^2": "ft^2|sqft|sq ft|square feet",
    "yard^2": "yd^2|sq yd|sq yard",
    "mile^2": "mi^2|sq mi",
    "hectare": "ha|hectare",
    "acre": "acre",
}
_VOLUME = {
    "liter": "l|liter|litre|ltr|升",
    "ml": "ml|milliliter|millilitre|cc|cm^3|毫升",
    "cl": "cl",
    "dl": "dl",
    "m^3": "m^3",
}
_MASS = {
    "g": "g|gr|gm|gram|克",
    "kg": "kg|kilo|kilogram|公斤|千克",
    "mg": "mg|milligram",
    "ug": "μg|ug|mcg",
    "tonne": "tonne",
    "pound": "lb|pound",
    "ounce": "oz|ounce",
}
_SHORT_TIME = {"hour": "h|hr|hour|小时", "minute": "min|minute|分钟", "second": "s|sec|second|秒", "ms": "ms"}
_CLOCK_TIME = _SHORT_TIME | {"minute": "m|min|minute|分钟"}
_DAYS = _SHORT_TIME | {"day": "d|day|天", "week": "wk|week"}
_AGES = {"day": "day|天", "week": "wk|week", "month": "mo|month|个月", "year": "y|yr|year"}
_TEMPERATURE = {"degC": "°c|c|celsius|deg c|degc", "degF": "°f|f|fahrenheit|deg f|degf", "kelvin": "k|kelvin"}
_SPEED = {"km/h": "km/h|kmh|kmph|kph", "mph": "mph", "m/s": "m/s", "knot": "knot"}
_POWER = {"W": "w|watt", "kW": "kw", "MW": "MW", "mW": "mW", "GW": "gw", "hp": "hp|bhp"}
_ENERGY = {"Wh": "wh", "kWh": "kwh", "MWh": "MWh", "mWh": "mWh", "GWh": "gwh"}
# On food, a Calorie is a kilocalorie. In small letters it may be either.
_FOOD_ENERGY = {"kcal": "kcal|Cal|Calorie", "kJ": "kj"}
_PRESSURE = {"Pa": "pa", "hPa": "hpa|mbar", "kPa": "kpa", "bar": "bar", "psi": "psi", "atm": "atm", "mmHg": "mmhg"}
_FREQUENCY = {"Hz": "hz", "kHz": "khz", "MHz": "mhz", "GHz": "ghz"}
_BYTES = {"byte": "B|byte", "kB": "kB|KB", "MB": "MB", "GB": "GB", "TB": "TB", "KiB": "KiB", "MiB": "MiB", "GiB": "GiB"}
_VOLTAGE = {"V": "v|volt", "kV": "kv", "mV": "mV"}
_FUEL = {"km/l": "km/l|kmpl"}

# The families inverted for look-up: each maps a spelling to pint's name.
FAMILIES = [
    {spelling: unit for unit, spellings in family.items() for spelling in spellings.split("|")}
    for family in (
        *(_LENGTH, _AREA, _VOLUME, _MASS, _CLOCK_TIME, _DAYS, _AGES, _TEMPERATURE, _SPEED),
        *(_POWER, _ENERGY, _FOOD_ENERGY, _PRESSURE, _FREQUENCY, _BYTES, _VOLTAGE, _FUEL),
    )
]
# Other spellings of currency symbols. One currency is never converted to another.
CURRENCIES = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "inr": "₹", "rs": "₹"}
# Each suffix that makes a number negative, with its opposite: south and west in coordinates, and debit in accounts.
NEGATIVE_SIDES = {"S": "N", "W": "E", "°S": "°N", "°W": "°E", "DR": "CR"}
# Suffixes that multiply a number, with their factors.
MAGNITUDES = {
    **dict.fromkeys(["k", "K", "thousand"], 1e3),
    **dict.fromkeys(["万"], 1e4),
    **dict.fromkeys(["lakh", "Lakh"], 1e5),
    **dict.fromkeys(["M", "mn", "million", "Million"], 1e6),
    **dict.fromkeys(["crore", "Crore"], 1e7),
    **dict.fromkeys(["亿"], 1e8),
    **dict.fromkeys(["B", "bn", "billion", "Billion"], 1e9),
}
