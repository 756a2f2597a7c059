"""A settings or policy file with a slip of typing or pasting is refused with the slip's name."""

import pytest

from spile.errors import SetupError
from spile.gate.policy.loader import load_policy
from spile.settings.files import json_object, read_toml

JSON_SLIPS = {
    "": "empty",
    "```json\n{}\n```": "```",
    '// ours\n{"mode": "enforce"}': "comment",
    '{"mode": "enforce",\n}': "comma",
    "{“mode”: 1}": "left double quotation mark",
}
TOML_SLIPS = {
    "```toml\na = 1\n```": "```",
    "a = 1\r\nb =\u00a02": "no-break space",
    "# ours\ra = 1\r": "line ends",
    'a = "C:\\Users"': "Windows path",
}


@pytest.mark.parametrize(
    ("read", "slips"),
    [
        (load_policy, JSON_SLIPS),
        (lambda file: json_object(file.read_text("utf-8"), "file"), JSON_SLIPS),
        (read_toml, TOML_SLIPS),
    ],
)
def test_the_message_names_the_slip(tmp_path, read, slips):
    for text, cause in slips.items():
        (file := tmp_path / "settings").write_bytes(text.encode())
        with pytest.raises(SetupError, match=cause):
            read(file)
