"""A sheet means what its user sees, and a shop's export is a catalogue as it is."""

import io
import json
import shutil
import zipfile
from datetime import date
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

from imageloop import BadInput
from imageloop.batches.actions import open_for_workflow
from imageloop.batches.rows import BadRows, rows_in
from imageloop.batches.sheet import Reading, read_sheet
from imageloop.batches.tables import TableFile
from imageloop.domain.batch import plan
from imageloop.domain.model import parse
from imageloop.domain.names import plain_stem

SHEETS = Path(__file__).parent / "sheets"
URI = f"pictures/00/{'0' * 64}.png"


def read(name, data=None, pictures=None, **reading):
    """The requests by id, and the notes."""
    data = data.encode() if isinstance(data, str) else data or (SHEETS / name).read_bytes()
    sheet = read_sheet(TableFile(name, data), parse(Reading, reading))
    return {job.id: job.request for job in rows_in(sheet, {}, pictures=pictures)}, " ".join(sheet.notes)


def prompts(*arguments, **reading):
    return [request.prompt for request in read(*arguments, **reading)[0].values()]


def mistakes(*arguments, **reading):
    with pytest.raises(BadRows) as caught:
        read(*arguments, **reading)
    return caught.value.problems


def workbook(rows, change):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(buffer)
    return buffer.getvalue()


def test_a_merged_cell_holds_for_each_of_its_rows():
    rows, _ = read("merged.xlsx")
    assert [(each.style, each.size) for each in rows.values()] == [("watercolour", "640x320")] * 3


def test_a_cell_that_is_only_tall_or_wide_is_one_value():
    def merge(sheet):
        for cells in ("A1:C1", "A2:A3", "B2:C2", "A4:A6"):
            sheet.merge_cells(cells)

    rows = [["Spring"], ["prompt", "Details"], [None, "style", "sku"], ["a cat", "ink"], [], [], ["a dog"]]
    requests, _ = read("a.xlsx", workbook(rows, merge))
    assert [(each.prompt, each.style) for each in requests.values()] == [("a cat", "ink"), ("a dog", "")]


def test_the_sheet_in_sight_is_read_and_the_others_are_named():
    rows, notes = read("hidden-sheet.xlsx")
    assert list(rows) == ["new"] and "Last year (hidden) was left out" in notes
    rows, notes = read("two-sheets.xlsx")
    assert list(rows) == ["mug"] and "Hats was left out" in notes

    assert list(read("two-sheets.xlsx", sheet="hats")[0]) == ["hat"]
    with pytest.raises(BadInput, match="there is Mugs, Hats"):
        read("two-sheets.xlsx", sheet="Caps")


def test_hidden_rows_and_columns_are_left_out_and_named():
    def hide(sheet):
        sheet.row_dimensions[3].hidden = sheet.column_dimensions["C"].hidden = True

    data = workbook([["id", "prompt", "style"], ["a", "a cat", "old"], ["b", "a dog"], ["c", "a hen"]], hide)
    rows, notes = read("a.xlsx", data)
    assert list(rows) == ["a", "c"] and not rows["a"].style
    assert "Row 3 was left out: hidden" in notes and "Column style was left out: hidden" in notes
    assert read("a.xlsx", data, columns={"style": "style"})[0]["a"].style == "old"


def test_a_failed_formula_is_a_mistake_only_where_it_would_be_used():
    assert mistakes("errors.xlsx")[0].startswith("row 3, column prompt: its formula gave #N/A")
    table = "prompt,style,price\n#REF!,,1\na cat,#WERT!,1\na #1 fan!,,#DIV/0!\n"
    assert [each[:5] for each in mistakes("a.csv", table)] == ["row 2", "row 3"]
    assert mistakes("a.csv", table, prompt="a tag: {price}")[0].startswith("row 4, column price")


def test_numbers_are_as_the_cell_shows_them():
    rows, _ = read("numbers.xlsx")
    assert rows["00042"].prompt == "a red circle"
    assert rows["00042"].metadata == {"barcode": "012345678905", "long": "1.23456789012345E+18"}


def test_a_setting_is_the_cells_number_however_it_is_shown():
    def formats(sheet):
        sheet["B2"].number_format, sheet["C2"].number_format = "#,##0", "0.0"

    data = workbook([["prompt", "seed", "threshold", "ean"], ["a cat", 1200, 0.85, 4006381333931]], formats)
    (request,) = read("a.xlsx", data)[0].values()
    assert (request.seed, request.threshold, request.metadata) == (1200, 0.85, {"ean": "4006381333931"})


@pytest.mark.parametrize(
    "reading",
    [{}, {"columns": {"id": "Handle"}}, {"prompt": "{Title} in {Option1 Value}"}, {"prompt": "a {Handle}"}],
)
def test_shopifys_extra_rows_are_left_out_with_a_note(reading):
    rows, notes = read("shop-variants.csv", **reading)
    assert len(rows) == 2 and "Row 3 was left out" in notes


def test_a_variant_with_an_id_of_its_own_has_its_products_words():
    table = "Handle,Title,Colour,SKU,Image Src\nmat,Mat,Red,m1,\nmat,,Blue,m2,\nmat,,,,c.jpg\n"
    found = prompts("a.csv", table, prompt="{Colour} {Title}", columns={"id": "SKU"})
    assert found == ["Red Mat", "Blue Mat"]


def test_a_variant_with_no_id_is_told_as_that_and_a_placeholder_is_no_word():
    table = "Handle,Title,Option1 Value,SKU\nhat,Hat,Default Title,h\ncap,Cap,Red,c\ncap,,Blue,\ncap,,,\n"
    rows, notes = read("a.csv", table, prompt="{Option1 Value} {Title}", columns={"id": "SKU"})
    assert [each.prompt for each in rows.values()] == ["Hat", "Red Cap"]
    assert "Row 4 was left out: a variant with nothing in SKU" in notes
    assert "Row 5 was left out: only more" in notes


def test_a_pans_handle_is_not_shopifys():
    table = "id,Title,Colour,Handle\na,Pan,Red,wooden\nb,Pot,,wooden\n"
    assert prompts("a.csv", table, prompt="{Colour} {Title}") == ["Red Pan", "Pot"]


def test_a_product_may_be_called_total_90():
    table = "Name,Price\nTotal 90,1\nTotal: 90,1\nTotal (2 rows),1\nTotal,1\n"
    assert prompts("a.csv", table, prompt="{Name}") == ["Total 90"]


def test_of_columns_that_differ_in_a_sign_the_exact_name_wins():
    table = "id,Price $,Price €,Size,Size+\na,10,9,S,\n"
    rows, _ = read("a.csv", table, prompt="{price €} {Price $} {size}{Size+}")
    assert rows["a"].prompt == "9 10 S" and rows["a"].metadata["Price €"] == "9"
    with pytest.raises(BadInput, match=r"Price could be any of the columns Price \$, Price €"):
        read("a.csv", table, prompt="{Price}")


def test_a_hidden_column_gives_way_to_one_in_sight():
    def hide(sheet):
        sheet.column_dimensions["A"].hidden = True

    data = workbook([["Colour", "Name", "Colour"], ["red", "mug", "blue"]], hide)
    assert prompts("a.xlsx", data, prompt="{Colour} {Name}") == ["blue mug"]


def test_a_formula_that_was_never_worked_out_is_a_mistake_but_one_that_gave_nothing_is_not():
    data = workbook([["Name", "Colour"], ["mug", '=IF(1,"","red")']], lambda _: None)
    (mistake,) = mistakes("a.xlsx", data, prompt="{Colour} {Name}")
    assert mistake.startswith("row 2, column Colour: its formula has no saved value; open the workbook")
    assert prompts("a.xlsx", data, prompt="{Name}") == ["mug"]

    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(saved := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<c r="B2"', b'<c r="B2" t="str"'))
    assert prompts("a.xlsx", saved.getvalue(), prompt="{Colour} {Name}") == ["mug"]


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (r'<p>Soft &amp; <b>warm</b>.</p>\n<span style="color: #333333;">Wool</span>', "Soft & warm. Wool"),
        ("<style>p {color: #333333}</style><ul><li>Red</li><li>Tall</li></ul>", "Red Tall"),
        ("Salt &amp; pepper", "Salt & pepper"),
        (r"I <3 R&D, a < b > c, C:\new", r"I <3 R&D, a < b > c, C:\new"),
    ],
)
def test_a_description_in_html_gives_its_words(cell, words):
    assert prompts("a.jsonl", json.dumps({"Description": cell}), prompt="{Description}") == [words]


def test_variants_that_the_prompt_does_not_tell_apart_are_named():
    table = "Handle,Title,Option1 Value,Variant SKU\nmug,Mug,Red,MUG-R\nmug,,Blue,MUG-B\n"
    variants = {"id": "Variant SKU"}
    assert "A prompt is repeated, in row 2" in read("a.csv", table, prompt="{Title}", columns=variants)[1]
    assert read("a.csv", table, prompt="{Option1 Value} {Title}", columns=variants)[1] == ""


def test_the_zero_that_a_program_saves_for_a_formula_is_no_value():
    with xlsxwriter.Workbook(written := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["Name", "Stock", "Left", "Sale"])
        sheet.write_row(1, 0, ['="a "&"mug"', 0])
        sheet.write_formula(1, 2, "=1+1", None, 2)
        sheet.write_formula(1, 3, "=1>2", None, False)
    (mistake,) = mistakes("a.xlsx", written.getvalue(), prompt="{Name}")
    assert mistake.startswith("row 2, column Name: its formula has no saved value")
    assert prompts("a.xlsx", written.getvalue(), prompt="{Stock} {Left} {Sale}") == ["0 2 FALSE"]

    with zipfile.ZipFile(written) as old, zipfile.ZipFile(saved := io.BytesIO(), "w") as new:
        for name in old.namelist():  # As a spreadsheet saves it
            new.writestr(name, old.read(name).replace(b' fullCalcOnLoad="1"', b""))
    assert prompts("a.xlsx", saved.getvalue(), prompt="{Name} mugs") == ["0 mugs"]


def test_a_date_in_the_readers_own_short_form_has_one_meaning():
    def short(sheet):
        sheet["A2"].number_format = "mm-dd-yy"  # Saved as the built-in format 14

    data = workbook([["Day"], [date(2027, 1, 2)]], short)
    assert prompts("a.xlsx", data, prompt="on {Day}") == ["on 2027-01-02"]


def test_with_a_prompt_a_column_is_a_field_only_if_that_is_said():
    rug = read("shop-size.tsv", prompt="{title} on a floor")[0]["R1"]
    assert (rug.prompt, rug.size, rug.metadata["size"]) == ("Rug on a floor", None, "160x230")
    assert read("shop-size.tsv", prompt="{title}", columns={"size": "size"})[0]["R1"].size == "160x230"

    table = f'ID,SKU,Name,Images,Description\n44,tee,Tee,"https://a.example/1.jpg, 2.jpg",{"é" * 5000}\n'
    rows, notes = read("a.csv", table, prompt="{Name}: {Description}", columns={"id": "sku"})
    tee = rows["tee"]
    assert tee.prompt.startswith("Tee: éé") and tee.metadata["Description"].endswith("é…")
    assert (tee.metadata["ID"], tee.metadata["Images"]) == ("44", "https://a.example/1.jpg, 2.jpg")
    assert "A long cell is cut in row 2" in notes and "cut to 4 KB in all, in row 2" in notes


def test_a_cells_text_stays_text():
    table = "Name,Cost\n{Cost} {0.__class__} \\1 <b>}},5\n"
    assert prompts("a.csv", table, prompt="{{{name}}} {Cost}") == ["{{Cost} {0.__class__} \\1 <b>}}} 5"]


def test_an_empty_cell_in_a_prompt_is_told():
    rows, notes = read("a.csv", "id,Name,Colour\na,Mug,\nb,,\n", prompt="{Colour} {Name}")
    assert [each.prompt for each in rows.values()] == ["Mug"]
    assert "Colour is empty in row 2" in notes and "Row 3 was left out: nothing in Colour, Name" in notes


def test_one_instruction_can_serve_each_rows_picture():
    reading = {"prompt": "make it blue", "columns": {"image": "Photo"}}
    rows, _ = read("a.csv", "id,Photo\na,a.png\nb,\n", {"a.png": URI}, **reading)
    assert {name: each.image for name, each in rows.items()} == {"a": URI}


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ({}, "needs a header with the column prompt, or .* It has: Name, Price, net, SKU"),
        ({"prompt": "{Nmae}"}, "has no column Nmae. It has: Name"),
        ({"prompt": "{Name"}, "goes between { and }"),
        ({"prompt": "a mug"}, "every row would ask for the same"),
        ({"columns": {"imge": "Name"}}, "did you mean image"),
        ({"prompt": "{Name}", "sheet": "One"}, "only a workbook has sheets"),
    ],
)
def test_a_wrong_reading_says_what_there_is(reading, message):
    with pytest.raises(BadInput, match=message):
        read("a.csv", "Spring, draft\nName;Price, net;SKU\nMug, red;1,5;m\nHat;2;h\n", **reading)


def test_a_product_feed_is_not_a_list_of_prompts():
    with pytest.raises(BadInput, match="It has: id, title"):
        read("feed.txt", "id\ttitle\n1\tMug\n")


def test_all_mistakes_come_at_once_each_with_its_cure():
    table = (
        'id,prompt,references,seed,max round\na,a cat, asleep,,,1\nb,a dog,"a.png, b.jpg",x\nb,a hen,c.png\n'
    )
    lost = {name: BadInput(f"{name} is not there") for name in ("a.png, b.jpg", "c.png")}
    column, comma, several, twice = mistakes("a.csv", table, lost)

    assert "did you mean max_rounds" in column and comma.startswith("row 2") and "put quotes" in comma
    assert "put | between them" in several and "column seed" in several and "metadata" not in several
    assert "c.png is not there" in twice and "the same as in row 3" in twice


def test_the_newer_fields_are_columns():
    table = "prompt,Style References,Background,user\na cat,a.png|a.png,Transparent,c-1\n"
    (request,) = read("a.csv", table, {"a.png": URI})[0].values()
    assert (request.style_references, request.background, request.user) == ([URI] * 2, "transparent", "c-1")
    assert "call it metadata.background" in mistakes("a.csv", "prompt,background\na cat,white\n")[0]


@pytest.mark.parametrize("row_id", ["../a", "a/b", "CON", "nul .png", "a ", "a  b", "-rf", "a:b", ".png"])
def test_a_name_that_is_not_safe_is_not_plain(row_id):
    assert plain_stem(row_id) not in (row_id, row_id.removesuffix(".png"))


async def test_the_workflows_argument_says_how_to_read_its_rows(desk):
    rows = [{"SKU": desk.id("@m"), "Name": "Mug"}]
    argument = {"rows": rows, "prompt": "{Name} on white", "columns": {"id": "SKU"}, "start": False}
    (row,) = (await desk.client.batch(await open_for_workflow(desk.client, argument, desk.id("@")))).rows
    assert (row.id, row.request.prompt) == (desk.id("@m"), "Mug on white")


async def test_files_have_the_names_that_people_expect_where_those_are_free(desk):
    sheet = "id,prompt\n@ Blue Mug,a mug\n@mug.png,a cup\n@hat.png,a hat\n@hat,a cap\n"
    await desk.go(sheet)
    files = desk.pictures()
    assert set(files) == {"@ Blue Mug.png", "@mug.png", "@hat.png.png", "@hat.png"} and desk.drawn()

    shutil.rmtree("out/.imageloop")
    await desk.go(sheet)
    assert desk.pictures() == files and not desk.drawn()

    await desk.go(sheet + "@mug,a jug\n")
    assert desk.pictures()["@mug.png.png"] == files["@mug.png"] and list(desk.drawn()) == ["a jug"]


@pytest.mark.parametrize("has_record", [True, False])
async def test_an_older_folder_keeps_its_file_names(desk, monkeypatch, has_record):
    sheet = "id,prompt\n@ Blue Mug,a mug\n@mug.png,a cup\n"
    with monkeypatch.context() as older:
        older.setattr(plan, "plain_stem", lambda _: "")
        await desk.go(sheet)
    files = desk.pictures()
    assert "@mug.png.png" in files and desk.drawn()
    assert not any("stem" in row for row in json.loads(Path("out/.imageloop/batch.json").read_text())["rows"])
    if not has_record:
        shutil.rmtree("out/.imageloop")

    await desk.go(sheet)
    assert desk.pictures() == files and not desk.drawn()
