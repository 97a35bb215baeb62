"""What the loaders' property tests share. They draw the same examples on every run."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]


@st.composite
def corrupted(draw, content):
    """`content` with a few bytes replaced, dropped or put in."""
    start = draw(st.integers(0, len(content)))
    end = start + draw(st.integers(0, 4))
    return content[:start] + draw(st.binary(max_size=4)) + content[end:]
