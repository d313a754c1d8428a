import pytest

from tests.support.failures import Copy


@pytest.fixture
def copy(request, weir, mysql, src, dst):
    """A copy of the kind that the test's indirect parameter names."""
    copy = Copy(getattr(request, "param", "keyed"), weir, mysql, src, dst)
    if copy.kind.startswith("s3"):
        copy.to_s3(request.getfixturevalue("minio"), request.getfixturevalue("bucket"))
    return copy
