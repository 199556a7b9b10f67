"""How each piece of Markdown is spelt on each platform."""

import pytest

from trunkline.adapters.markdown import to_discord, to_slack, to_telegram


@pytest.mark.parametrize(
    ("markdown", "slack", "discord", "telegram"),
    [
        (
            "**a** _b_ ~~c~~ `d<`",
            "*a* _b_ ~c~ `d&lt;`",
            "**a** *b* ~~c~~ `d<`",
            "<b>a</b> <i>b</i> <s>c</s> <code>d&lt;</code>",
        ),
        ("**a\nb**", "*a*\n*b*", "**a**\n**b**", "<b>a</b>\n<b>b</b>"),
        ("**run `ls`**", "*run* `ls`", "**run** `ls`", "<b>run</b> <code>ls</code>"),
        ("是**对**的", "是\u200b*对*\u200b的", "是**对**的", "是<b>对</b>的"),
        ("## A\n#### B", "*A*\n*B*", "## A\n**B**", "<b>A</b>\n<b>B</b>"),
        (
            "[`docs`](https://example.com/?a=(1)&b)",
            "<https://example.com/?a=(1)&amp;b|docs>",
            "[docs](https://example.com/?a=%281%29&b)",
            '<a href="https://example.com/?a=(1)&amp;b">docs</a>',
        ),
        (
            "[![build](https://example.com/b.svg)](https://example.com/ci)",
            "<https://example.com/ci|build>",
            "[build](https://example.com/ci)",
            '<a href="https://example.com/ci">build</a>',
        ),
        (
            "<https://example.com/a_>",
            "<https://example.com/a_|https://example.com/a_>",
            "<https://example.com/a_>",
            '<a href="https://example.com/a_">https://example.com/a_</a>',
        ),
        (
            "- a\n  b\n  3. c\n\n  3. d\n  3. e",
            "• a\n    b\n    3. c\n\n    3. d\n    4. e",
            "- a\n    b\n    3\\. c\n\n    3. d\n    4. e",
            "• a\n    b\n    3. c\n\n    3. d\n    4. e",
        ),
        (
            "> a\n> > b\nc",
            "> a\n> b\nc",
            "> a\n> b\nc",
            "<blockquote>a\nb</blockquote>\nc",
        ),
        (
            "```c# title\na < b\n```",
            "```\na &lt; b\n```",
            "```csharp\na < b\n```",
            '<pre><code class="language-c#">a &lt; b</code></pre>',
        ),
        ("``a`b``", "a\xad`b", "`` a`b ``", "<code>a`b</code>"),
        (r"\*a\*", "\xad*a*", r"\*a\*", "*a*"),
        ("a_b_c 2 * 3 ~5 a|b", *["a_b_c 2 * 3 ~5 a|b"] * 3),
    ],
)
def test_markup_is_spelt_in_each_dialect(markdown, slack, discord, telegram):
    assert to_slack(markdown) == [slack]
    assert to_discord(markdown) == [discord]
    assert to_telegram(markdown) == [telegram]


@pytest.mark.parametrize(("marker", "tag"), [("**", "b"), ("__", "b"), ("*", "i"), ("~~", "s")])
@pytest.mark.parametrize(
    "sentence",
    [
        "{原因：}磁盘已满。",
        "这是{“重要”}的",
        "これは{「重要」}です",
        "{確認してください。}次へ",
        "{디스크(db7)}가 찼습니다",
        "사용률은 {95%}입니다",
    ],
)
def test_emphasis_may_end_in_punctuation_where_words_have_no_spaces(
    platform, sentence, marker, tag
):
    def marked(opener, closer):
        return sentence.replace("{", opener).replace("}", closer)

    assert platform.messages(marked(marker, marker)) == [marked("", "")]
    assert to_telegram(marked(marker, marker)) == [marked(f"<{tag}>", f"</{tag}>")]


def test_bold_may_end_in_full_width_punctuation_before_a_latin_word():
    assert to_telegram("**原因：**db7 已满") == ["<b>原因：</b>db7 已满"]


@pytest.mark.parametrize(
    ("markdown", "slack"),
    [
        ("See https://example.com/a?b=1&c=2.", "See <https://example.com/a?b=1&amp;c=2>."),
        ("(https://example.com/a_(b))", "(<https://example.com/a_(b)>)"),
        ("https://example.com/?a[]=1, or", "<https://example.com/?a[]=1>, or"),
        ("见https://example.com/a。好", "见<https://example.com/a>。好"),
        ("**http://db7:80**", "*<http://db7:80>*"),
        ("[at https://a.com](https://b.com)", "<https://b.com|at https://a.com>"),
        ("`https://example.com`", "`https://example.com`"),
    ],
)
def test_slack_is_told_where_a_bare_url_is(markdown, slack):
    assert to_slack(markdown) == [slack]


@pytest.mark.parametrize(
    "text",
    [
        "<pod-name> a_b_c 2 * 3 & more",
        "one\ntwo\n\nthree",
        "[ERROR]: timeout",
        "<b>not bold</b> <!-- seen -->",
        "a || b || c",
        r"C:\Users\me",
        "https://example.com/pkg/__init__.py?a=1&copy=2",
        "rm *.log *.tmp",
        "参数：*Foo，返回：*Bar",
        "参数：_id，名称：_name",
        "**Note:**full",
        "42.",
        "#",
        "```",
    ],
)
def test_text_arrives_as_written(platform, text):
    assert platform.messages(text) == [text]


@pytest.mark.parametrize("target", ["tg://user?id=1", "docs/a.md", "http://localhost:80", "!here"])
def test_a_target_that_is_no_web_address_follows_its_label(platform, target):
    assert platform.messages(f"[see]({target})") == [f"see ({target})"]


def test_stray_brackets_make_no_link_and_break_none(platform):
    markdown = r"[ `](https://example.com)` [a \[ b\\](https://example.com)"
    assert platform.messages(markdown) == ["[ ](https://example.com) a [ b\\"]


def test_a_narrow_table_is_a_grid(platform):
    table = "| name | n |\n|---|--:|\n| 世界 | 100 |\n| **a\\|b** | 2 |"
    assert platform.messages(table) == ["name |   n\n-----+----\n世界 | 100\na|b  |   2"]


def test_a_table_keeps_its_links():
    table = "| pr | state |\n|-|-|\n| [7](https://example.com/7) | open |"
    assert to_slack(table) == ["*pr* | *state*\n<https://example.com/7|7> | open"]


def test_a_wide_table_is_a_line_for_each_row(platform):
    assert platform.messages(f"a|b\n-|-\n{'x' * 90}|y") == [f"a | b\n{'x' * 90} | y"]


def test_cells_beyond_the_header_are_kept(platform):
    assert "grep" in platform.messages("| command |\n|-|\n| `ps | grep` |")[0]


@pytest.mark.parametrize(
    "markdown",
    [
        "@everyone @here @channel <@&123456789012345678>",
        "<!channel> <!here|here> <!everyone> <!subteam^S01>",
        "&lt;!channel&gt; &#64;everyone @&#104;ere <@&amp;1>",
        r"\<\!here\> \@everyone",
        "@[]()everyone @every![]()one **@**__here__ *@every*_one_",
        "[x](!channel) [@here](https://example.com/@everyone) [a](@everyone)",
        "[a> <!here](https://example.com) [a](https://example.com/>|<!here>)",
        "https://example.com/@everyone <https://example.com/@here>",
        "`<!here>`\n```\n<!channel>\n```",
        "````\n```\n@everyone\n````",
        "`` ` @everyone ``",
        pytest.param("x" * 1995 + "@everyone" * 500, id="at a cut"),
    ],
)
def test_no_spelling_of_a_mass_mention_is_live(platform, markdown):
    assert platform.messages(markdown)  # the reader refuses a live one


def test_code_with_a_mention_stays_copyable(platform):
    (part,) = platform.render("`git log @here`\n```\n@everyone\n```")
    assert "git log @here" in part
    assert "@everyone" in part


@pytest.mark.parametrize("markdown", ["", " \n\t\r\n", "\xa0"])
def test_blank_input_gives_no_parts(platform, markdown):
    assert platform.render(markdown) == []


@pytest.mark.parametrize("markdown", ["&nbsp;", "\u200b", "\ufeff", ">", "[]()", "` `", "```\n```"])
def test_input_that_shows_nothing_still_gives_a_message(platform, markdown):
    assert len(platform.messages(markdown)) == 1


def test_characters_that_cannot_be_sent_are_replaced(platform):
    assert platform.messages("a\ud800b\0c&#xD800;&#0;") == ["a\ufffdb\ufffdc\ufffd\ufffd"]


def test_a_bom_and_crlf_change_nothing(platform):
    assert platform.render("\ufeff# a\r\n\r\nb\r\nc") == platform.render("# a\n\nb\nc")


@pytest.mark.parametrize(
    "markdown",
    [
        "> " * 500 + "first\n\nlast",
        "- " * 500 + "first\n\nlast",
        "".join("  " * depth + "- x\n" for depth in range(40)) + "  " * 40 + "- first\n- last",
        "*a **b " * 300 + "first" + " b** a*" * 300 + " last",
        "![" * 200 + "first" + "](x)" * 200 + " last",
    ],
    ids=["quotes", "bullets", "indents", "emphasis", "images"],
)
def test_deep_nesting_loses_no_words(platform, markdown):
    text = "".join(platform.messages(markdown))
    assert "first" in text
    assert "last" in text
