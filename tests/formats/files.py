"""Building small files in memory."""

import io

import openpyxl


def text(*lines):
    return "\n".join([*lines, ""]).encode()


def workbook(*sheets, titles=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for position, rows in enumerate(sheets):
        sheet = book.create_sheet(titles[position] if titles else None)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()
