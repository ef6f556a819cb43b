"""The text of a file, read by its declared charset."""

import re
from email.message import Message

from google.genai import types

File = types.Blob | types.FunctionResponseBlob

_BINARY = re.compile(r"(image|audio|video|font)/(?!svg).*|application/pdf")
# A file of any other type is read if it turns out to be text, as a CSV that is sent as a spreadsheet does.
_MUST_BE_READ = re.compile(
    r"(text|message|multipart)/.*|.*[/+](x-)?(json.*|ndjson|xml|ya?ml|toml|csv|sql|.*script|sh|octet-stream)"
)
# Text in an unknown charset has a byte order mark, or no control codes but the zeros of UTF-16.
_LIKE_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|\0*+[^\0-\x08\x0e-\x19][^\x01-\x08\x0e-\x19]*+\Z")
# These are no text, though a small one may have no control codes.
_PACKED = re.compile(r".*[/+.-](g?tar|ustar|proto(buf)?|msgpack|cbor)")


def read_file(file: File) -> tuple[str, str]:
    """Its text and its charset. A binary file has no text."""
    header = Message()
    header["Content-Type"] = file.mime_type or ""
    kind, charset = header.get_content_type(), header.get_content_charset() or "utf-8"
    if not file.data or _BINARY.fullmatch(kind):
        return "", charset
    try:
        text = file.data.decode(charset)
        # UTF-16 that was read as UTF-8 has zeros, and the other way round it lacks its mark.
        if "\0" not in text and len(text.encode(charset)) == len(file.data):
            return text, charset
    except (LookupError, ValueError):  # Not chained, since a decoding error holds the file's bytes.
        pass
    if not (_MUST_BE_READ.fullmatch(kind) or (_LIKE_TEXT.match(file.data) and not _PACKED.fullmatch(kind))):
        return "", charset
    named = f"The file {file.display_name!r}" if file.display_name else "A file"
    raise UnicodeError(
        f"{named} of type {file.mime_type!r} is not text in the charset {charset!r}, so the guards cannot read "
        'it. Save it as UTF-8, or give its real type, as in "text/plain; charset=utf-16" or "image/png".'
    )
