"""Which file a tool's result is charged to."""

import pandas as pd
import pytest

from labkit.analysis.context.files import files_of


@pytest.mark.parametrize(
    ("tool", "detail", "file"),
    [
        ("replace_in_file", "a.py", "/shop/a.py"),
        ("write_to_file", "a.py", "/shop/a.py"),
        ("apply_diff", "a.py", "/shop/a.py"),
        ("search_files", "src", None),
        ("Bash", "head -n 40 2026.csv", "/shop/2026.csv"),
        ("Bash", "cat 'my notes.md' 2>/dev/null | head -20", "/shop/my notes.md"),
        ("exec_command", "nl -ba a.py | sed -n '380,455p'", "/shop/a.py"),
        ("shell_command", r"Get-Content -Raw src\a.py -Encoding UTF8", "/shop/src/a.py"),
        ("shell_command", r"Get-Content -LiteralPath 'app\[id]\a.ts'", "/shop/app/[id]/a.ts"),
        ("shell_command", "Get-Content a.py | Select-Object -Skip 9 -First 20", "/shop/a.py"),
        ("shell_command", "Get-Content a.py,b.py", None),
        ("Bash", "cat > a.py <<'EOF'\nprint(1)\nEOF", "/shop/a.py"),
        ("Bash", "cat <<EOF >> a.py\nprint(1)\nEOF", "/shop/a.py"),
        ("Bash", "cat > out/$NAME.txt <<EOF\nx", None),
        ("Bash", "cat a.py b.py", None),
        ("Bash", "cat a.py | head -5 b.py", None),
        ("Bash", "cat a.py | python", None),
        ("Bash", 'cat "$name"', None),
    ],
)
def test_a_result_belongs_to_the_one_file_that_it_shows_or_changes(tool, detail, file):
    pieces = pd.DataFrame({"kind": ["tool_result"], "name": tool, "detail": detail})
    [found] = files_of(pieces, pd.Series([None]), pd.Series(["/shop"]))
    assert (None if pd.isna(found) else found) == file
