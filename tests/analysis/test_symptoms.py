"""What is read from a failure's messages."""

import pytest

from wheelguard.analysis.symptoms import library_words
from wheelguard.execution.records import Failure, Step


@pytest.mark.parametrize("causes", ["OSError: first", "OSError: first\n\nsecond paragraph"])
def test_a_librarys_message_counts_whatever_a_chained_exception_says(causes):
    output = "libpng error: bad parameters to zlib\n"
    failure = Failure(Step("script", "job.py"), "error", "KeyError: 1", output, causes=causes)

    assert "bad parameters to zlib" in library_words(failure)
