"""The arguments and flags that commands share."""

from typing import Annotated

from typer import Argument, Option

# The panels of `--help`.
SEARCH = "Search"
READING = "Reading"
HARDWARE = "Hardware"
OUTPUT = "Output"

Data = Annotated[
    list[str], Argument(help="Files, folders, globs, URIs, a prepared corpus, or a known corpus.")
]
Model = Annotated[str, Argument(help="NAME, NAME@3, NAME@ALIAS, an MLflow URI or a folder.")]
Job = Annotated[str, Argument(metavar="JOB.yaml", help="A command, written down.")]
Out = Annotated[str, Option(metavar="DIR", help="A folder of its own, or an s3:// URI.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result in --out.")]
Validation = Annotated[
    list[str] | None,
    Option(
        metavar="DATA",
        help="Held-out files on which the best model is chosen. By default, a folder's "
        "validation file, or else a tenth of the rows.",
    ),
]
Test = Annotated[
    list[str] | None,
    Option(metavar="DATA", help="Held-out files. Their texts are never trained on."),
]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting, such as depth=17. Repeatable."),
]
Precision = Annotated[
    str | None, Option(metavar="fp32|bf16|int8", help="fp32 by default.", rich_help_panel=HARDWARE)
]

Family = Annotated[
    str | None,
    Option(
        metavar="FAMILY",
        help="vdcnn, charcnn, crnn; ngram, bayes, bow, tfidf, centroids; kimcnn, dcnn, lstm; "
        "han, doccnn. By default train races them (auto), and tune takes vdcnn.",
    ),
]
Name = Annotated[str | None, Option(help="Its name in MLflow. By default, the file's.")]
Epochs = Annotated[int | None, Option(help="By default, to suit the corpus's size.")]
Seed = Annotated[
    int | None, Option(help="For the weights and the order of the rows. 0 by default.")
]
From = Annotated[
    str | None, Option("--from", metavar="MODEL", help="Start from this model's weights.")
]
Fresh = Annotated[bool, Option("--fresh", help="Do not resume an unfinished run.")]

Near = Annotated[
    list[str] | None, Option(metavar="WORD", help="Show its nearest words. Repeatable.")
]
Analogies = Annotated[str | None, Option(metavar="FILE", help="Lines of four words, to score on.")]
Wordsim = Annotated[
    str | None, Option(metavar="FILE", help="Pairs of words with a similarity, to score on.")
]

Text = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="A text column. Repeatable.", rich_help_panel=READING),
]
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="The label column.", rich_help_panel=READING)
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="UTF-8 by default.", rich_help_panel=READING)
]
Task = Annotated[
    str | None,
    Option(
        metavar="full|polarity",
        help="polarity sets 1-2 stars against 4-5, and drops 3.",
        rich_help_panel=READING,
    ),
]

Workers = Annotated[
    int | None, Option(help="By default, one for each GPU.", rich_help_panel=HARDWARE)
]
Device = Annotated[
    str | None, Option(metavar="auto|cpu|gpu", help="auto by default.", rich_help_panel=HARDWARE)
]
Address = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="A running Ray cluster to join.", rich_help_panel=HARDWARE),
]
Storage = Annotated[
    str | None,
    Option(
        metavar="DIR",
        help="A bucket or shared folder for shards and checkpoints.",
        rich_help_panel=HARDWARE,
    ),
]

Json = Annotated[bool, Option("--json", help="Print one JSON object.", rich_help_panel=OUTPUT)]
Verbose = Annotated[
    bool, Option("--verbose", help="Show Ray's and MLflow's logs.", rich_help_panel=OUTPUT)
]
