"""Decoding of text files that users supply."""

from collections.abc import Callable

from gaitprint.errors import InputError
from gaitprint.utils.files import StrPath, read_bounded_bytes
from gaitprint.utils.limits import MAX_TABLE_BYTES

_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_CODE_PAGES = ("cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "cp949", "gb18030", "big5")
"""Windows-1250 and Windows-1257 are omitted because short Windows-1252 tables are often misdetected as them."""
_ENCODING_REMEDY = "save it as UTF-8, or pass --encoding"


def read_text(path: StrPath, encoding: str | None, on_warning: Callable[[str], None]) -> str:
    """Return the text of the file at `path`, decoded as `encoding` or, if that is None, as the detected encoding.

    `on_warning` is called if the detected encoding is not Unicode.
    """
    content = read_bounded_bytes(path, MAX_TABLE_BYTES, "split the file")
    if not encoding:
        import chardet

        encoding = chardet.detect(
            content,
            max_bytes=MAX_TABLE_BYTES,
            include_encodings=_UNICODE_ENCODINGS + _CODE_PAGES,
            compat_names=False,
            prefer_superset=False,
        )["encoding"]
        if not encoding:
            raise InputError(path, "is not a text file", "save it as CSV")
        if encoding not in _UNICODE_ENCODINGS:
            on_warning(f"the file is not Unicode, so {encoding} was assumed; if text is garbled, {_ENCODING_REMEDY}")
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise InputError(path, f"cannot be decoded as {encoding} ({error})", _ENCODING_REMEDY) from error
