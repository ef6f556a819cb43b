"""What a caller may send."""

from google.genai.types import Content, Part

from rxadk.data.internal import check_message, clone, content, text_part, with_role

Message = str | Part | Content


def user_content(message: Message) -> Content:
    check_message(message)
    if isinstance(message, Content):
        message = with_role(clone(message), "user")
    elif isinstance(message, str | Part):
        message = content("user", [text_part(message) if isinstance(message, str) else clone(message)])
    else:
        raise TypeError(f"new_message must be a str, a Part or a Content, not {type(message).__name__}.")
    if not message.parts or all(part.text == "" for part in message.parts):
        raise ValueError("The new message is empty. Give it some text, a file or a function response.")
    return message
