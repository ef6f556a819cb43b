"""Text files, read by their byte-order mark or their declared charset."""

import codecs
import functools
import re
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import NamedTuple

from google.genai import types

File = types.Blob | types.FunctionResponseBlob

_TEXT_TYPES = re.compile(
    r"(text|message|multipart)/.*|.*\+(json|json-seq|xml|yaml|csv|toml|markdown)"
    r"|application/(x-)?(json.*|ndjson|hjson|xml.*|ya?ml|toml|csv|tsv|sql|graphql|(java|ecma|type)script|node"
    r"|sh|csh|shellscript|bat|powershell|python(-code)?|perl|ruby|php|httpd-php|tcl|(la)?tex|texinfo|troff|rtf"
    r"|markdown|mbox|subrip|srt|ini|properties|pem-file|ipynb|n-triples|n-quads|www-form-urlencoded|text|txt)"
)
_MARKS = {  # The longer first, since UTF-32's begins with UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")


class TextFile(NamedTuple):
    text: str
    mark: bytes = b""
    codec: str = "utf-8"

    def encode(self, text: str) -> bytes:
        """Other text, saved as this file was."""
        return self.mark + text.encode(self.codec, _errors(self.codec))


def is_text_file(file: File) -> bool:
    return _declared(file.mime_type or "")[0]


def read_file(file: File, *, is_strict: bool = True) -> TextFile:
    """Empty unless it is a text file. Unless `is_strict`, a charset that does not fit is ignored."""
    is_text, charset = _declared(file.mime_type or "")
    if not (is_text and file.data):
        return TextFile("")
    mark = next(filter(file.data.startswith, _MARKS), b"")
    body, codec = file.data[len(mark) :], _MARKS.get(mark, "utf-8")
    if charset is not None:
        try:
            declared = _codec(charset, mark)
            return TextFile(body.decode(declared), mark, declared)
        except (LookupError, ValueError) as error:
            if is_strict:
                raise _unreadable(file, charset, error) from None  # A decoding error holds the file's bytes.
    return TextFile(body.decode(codec, _errors(codec)), mark, codec)


@functools.lru_cache(maxsize=256)
def _declared(mime_type: str) -> tuple[bool, str | None]:
    """Whether the type is one of text, and its charset."""
    header = Message()
    header["Content-Type"] = mime_type
    kind = mime_type.partition(";")[0].strip().lower()
    charset = collapse_rfc2231_value(header.get_param("charset", "")).strip()
    # A charset alone does not make a file text: web servers put one on PDFs and images too.
    return bool(_TEXT_TYPES.fullmatch(kind)), charset or None


def _codec(charset: str, mark: bytes) -> str:
    codec = codecs.lookup(charset).name.removesuffix("-sig")
    if codec in _NOT_CHARSETS:
        raise LookupError(charset)
    if mark and not _MARKS[mark].startswith(codec):
        raise ValueError(f"its byte-order mark is that of {_MARKS[mark]}")
    if not mark and codec in ("utf-16", "utf-32"):
        raise ValueError(f"it has no byte-order mark, and without one the charset is {codec}le or {codec}be")
    return _MARKS.get(mark, codec)


def _errors(codec: str) -> str:
    """A file that is not quite UTF-8 keeps its stray bytes."""
    return "surrogateescape" if codec == "utf-8" else "replace"


def _unreadable(file: File, charset: str, error: Exception) -> ValueError:
    reason = str(error)
    if isinstance(error, LookupError):
        reason = "that charset is unknown"
    elif isinstance(error, UnicodeDecodeError):
        reason = f"byte {error.start} does not fit it"
    named = f"The file {file.display_name!r}" if file.display_name else "A file"
    return ValueError(
        f"{named} of type {file.mime_type!r} declares the charset {charset!r}, but {reason}, so the guards "
        'cannot read it. Declare the charset that it was saved in, as in "text/plain; charset=windows-1252".'
    )
