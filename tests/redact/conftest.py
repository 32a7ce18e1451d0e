import pytest

from hushfit.errors import InputError
from hushfit.redact.names import EnglishNames


@pytest.fixture(scope="module")
def english():
    detector = EnglishNames()
    try:
        detector.load()
    except InputError as error:
        pytest.skip(str(error))
    return detector
