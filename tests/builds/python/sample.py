import markupsafe


def bold(text: str) -> str:
    return f"<b>{markupsafe.escape(text)}</b>"
