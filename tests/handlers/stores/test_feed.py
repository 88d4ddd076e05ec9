import pytest

from flowcore.core import EffectError
from flowcore.effects import Hit
from flowcore.handlers import Feed, StoreError
from tests.handlers.stores.filled import feed, rss

ATOM = """<?xml version="1.0" encoding="{}"?>
<feed xmlns="http://www.w3.org/2005/Atom"><title>Реки</title>
  <entry><id>urn:1</id><title type="html">Otters &amp;amp; co</title><link href="posts/1"/>
    <updated>2024-03-01T12:00:00+01:00</updated><author><name>Ann</name></author><category term="river"/>
    <summary>Short.</summary><content type="html">&lt;p>Выдры.&lt;/p>&lt;script>x()&lt;/script>&lt;p>More.</content>
  </entry>
  <entry><id>urn:2</id><title>Only 1 &lt; 2</title><link href="javascript://x"/></entry>
</feed>"""


@pytest.mark.parametrize("content_type", ["application/atom+xml", "text/xml", "text/html"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "windows-1251"])
def test_each_entry_of_a_moved_atom_feed_is_a_hit(site, encoding, content_type):
    body = ATOM.format(encoding).encode(encoding)
    site.script += [(301, {"location": "/news/feed?token=x"}, b""), (200, {"content-type": content_type}, body)]
    metadata = {"feed": "Реки", "author": "Ann", "published": "2024-03-01T11:00:00Z", "categories": ["river"]}
    assert Feed(site.url).items() == (
        Hit("urn:1", "Выдры.\n\nMore.", 0, "Otters & co", f"{site.url}/news/posts/1", "web", metadata),
        Hit("urn:2", "Only 1 < 2", 0, "Only 1 < 2", "", "web", {"feed": "Реки"}),
    )


@pytest.mark.parametrize(("max_age", "found"), [(300, 0), (0, 1)])
def test_a_feed_is_fetched_again_only_when_it_is_old(site, max_age, found):
    news = feed(site, [], max_age=max_age)
    site.script.append((200, {}, rss([Hit("a", "Otters.")])))
    assert (news.search("otters"), len(news.search("otters"))) == ((), found)


def test_a_reply_that_is_no_feed_is_an_error_even_if_it_names_one(site, tmp_path):
    (tmp_path / "local.xml").write_bytes(rss([Hit("a", "Otters.")]))
    for body in (b"<html>Sign in</html>", b"", bytes(tmp_path / "local.xml")):
        site.script.append((200, {}, body))
        with pytest.raises(EffectError, match="neither RSS nor Atom"):
            Feed(site.url).search("otters")


def test_a_feed_is_a_web_address():
    with pytest.raises(StoreError, match="http://"):
        Feed("feed.xml")


def test_the_encoding_may_be_named_by_the_server_alone(site):
    body = rss([Hit("a", "Выдры.")]).decode().encode("koi8_r")
    site.script.append((200, {"content-type": "text/xml; charset=koi8-r"}, body))
    assert [hit.text for hit in Feed(site.url).items()] == ["Выдры."]
