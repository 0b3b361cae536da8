import pytest

from textray.corpus.split_names import split_of


@pytest.mark.parametrize(
    ("split", "names"),
    [
        ("train", "train.csv.gz 20news-bydate-train twitter_training.csv IMDBTrain.csv"),
        ("validation", "cooking.valid dev.tsv val in_domain_dev.tsv validation_matched.parquet"),
        ("test", "test-00001-of-00004.parquet drugsComTest_raw.csv split=test testdata.csv TEST1"),
        (None, "latest.csv contest.csv devices.csv train_test.csv is_test=false invalid"),
    ],
)
def test_a_name_gives_a_split_by_its_words(split, names):
    assert {name: split_of(name) for name in names.split()} == dict.fromkeys(names.split(), split)
