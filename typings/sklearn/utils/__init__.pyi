from typing import TypeVar

_Rows = TypeVar("_Rows")

class InputTags:
    sparse: bool

class Tags:
    input_tags: InputTags

def _safe_indexing(X: _Rows, indices: object) -> _Rows: ...
def check_consistent_length(*arrays: object) -> None: ...
