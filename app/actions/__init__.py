"""What each route does. A route declares its options and its answers, and makes one call to here."""
