"""Reads a bash script far enough to tell which commands it runs.

Only a small part of the language is understood: simple commands, quoting and lists. Whatever
lies outside it is never guessed at, so no construct can be mistaken for a harmless one.
"""

import re

Command = tuple[str, ...]

_TOKEN = re.compile(
    r"""
      (?P<blank> [ \t]+ | \\\n | \#[^\n]* )
    | (?P<operator> && | \|\| | [;&|\n] )
    | (?P<word> (?: [^ \t\n;&|<>()$`'"\\]+ | \\. | '[^']*'
                  | " (?: [^"\\$`]+ | \\. | \$(?=") )*+ " )++ )
    """,
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]+|\\.)*+)\"""", re.DOTALL)
_RESERVED = re.compile(
    r"!|\{|\}|\]\]|case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time"
    r"|until|while"
)
_REDIRECTION = re.compile(r"(?:(?<![^\s;&|(])\d++|&)?[<>]++[&|]?[ \t]*+[^\s;&|<>()`]*+")
_DOLLAR_QUOTED = re.compile(r"\$'((?:[^'\\]+|\\.)*+)'")
_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3]?[0-7]{1,2}|[nt\\])")


def split(script: str) -> list[Command] | None:
    """Return the unquoted words of each command, or None if the script is more than plain commands.

    Variables, substitutions, redirections, subshells, assignments and keywords are not plain.
    """
    commands: list[Command] = []
    words: list[str] = []
    unfinished = False
    at = 0
    while at < len(script):
        token = _TOKEN.match(script, at)
        if not token:
            return None
        at = token.end()
        if token["word"]:
            if not _is_plain(token["word"], first=not words):
                return None
            words.append(_unquote(token["word"]))
            unfinished = False
        elif token["operator"] and words:
            commands.append(tuple(words))
            words = []
            unfinished = token["operator"] in ("&&", "||", "|")
        elif token["operator"] not in (None, "\n"):
            return None
    if words:
        commands.append(tuple(words))
    return None if unfinished else commands


def fragments(script: str) -> set[str]:
    """Find runs of words that hold every command in a script, however it is nested.

    This errs on the side of too much: quoted text is read as commands too.
    """
    decoded = _DOLLAR_QUOTED.sub(_unescape, script).replace('$"', '"')
    found: set[str] = set()
    # A backslash joins two lines, except at the end of a comment.
    for joined in {decoded, decoded.replace("\\\n", "")}:
        bare = re.sub(r"""['"\\]""", "", joined)
        for text in {bare, _REDIRECTION.sub(" ", bare)}:
            for piece in re.split(r"[;&|()`\n]", text):
                found.add(" ".join(re.sub(r"\$\{?IFS\}?|[{,}]", " ", piece).split()))
                found.add(" ".join(piece.split()))
    return found


def _is_plain(word: str, *, first: bool) -> bool:
    bare = _QUOTED.sub("_", word.replace("\\\n", ""))
    in_braces = bare.partition("{")[2].rpartition("}")[0]
    if "," in in_braces or ".." in in_braces:
        return False
    # Builtins such as `printf -v` and `test -v` run what is in a subscript, even if it is quoted.
    subscript = _unquote(word).partition("[")[2]
    if "$(" in subscript or "`" in subscript:
        return False
    if first and bare != "[":
        return not (_RESERVED.fullmatch(bare) or re.search(r"[=*?\[]", bare))
    return True


def _unquote(word: str) -> str:
    def inside(quoted: re.Match[str]) -> str:
        escaped, single, double = quoted.groups()
        if escaped is not None:
            return escaped.strip("\n")
        if single is not None:
            return single
        return re.sub(r'\\(?:([$`"\\])|\n)', r"\1", double)

    return _QUOTED.sub(inside, word)


def _unescape(quoted: re.Match[str]) -> str:
    return _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), quoted[1])
