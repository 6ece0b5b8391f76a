import os

import pytest

from gpu._handles import HandleKind, import_with
from tests.support.leaks import descriptors


@pytest.mark.parametrize("driver", ["leaves it", "closes it", "closes it, and the number is reused"])
def test_a_failed_import_closes_its_own_descriptor_and_no_other(tmp_path, driver):
    with open(tmp_path / "shared", "w") as shared, open(tmp_path / "other", "w") as other:
        before = descriptors()
        copies = []

        def fail(copy):
            if driver != "leaves it":
                os.close(copy)
            if "reused" in driver:
                copies.append(os.dup2(other.fileno(), copy))
            raise KeyError

        with pytest.raises(KeyError):
            import_with(shared.fileno(), HandleKind.FD, fail)
        for copy in copies:
            os.close(copy)
        assert not descriptors() - before
        assert os.write(shared.fileno(), b"still the caller's")
