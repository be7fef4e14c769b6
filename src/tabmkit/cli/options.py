"""The arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

Model = Annotated[str, Argument(metavar="MODEL", help="A model file, as fit writes it.")]
NewModel = Annotated[
    str, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
]
TargetColumns = Annotated[
    list[str] | None,
    Option(
        "--target",
        metavar="COLUMN",
        help="The column of true values, if it has another name than in training.",
    ),
]
Threshold = Annotated[
    float | None,
    Option(
        metavar="PROBABILITY",
        help="With two classes: predict the second, in sorted order, from this probability on.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of text.")]

Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The encoding of a text file that is not UTF-8, such as cp1252."),
]
DecimalMark = Annotated[
    str | None,
    Option(metavar="MARK", help='The decimal mark, "." or ",", where the numbers leave it open.'),
]
DayFirst = Annotated[
    bool | None,
    Option(
        "--day-first/--month-first",
        help="Whether 03/04/2025 is 3 April or March 4, where the dates leave it open.",
    ),
]
