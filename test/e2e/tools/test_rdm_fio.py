"""The fio engine again, over RDM endpoints."""

# ruff: noqa: F401
import pytest
from test_fio_engine import test_four_jobs_in_two_stonewalled_sections, test_what_is_written_verifies

pytestmark = pytest.mark.usefixtures("over_rdm")


def test_the_shared_target_has_rdm_endpoints_too(shared_target):
    assert shared_target.status()["endpoint"] == "rdm"
