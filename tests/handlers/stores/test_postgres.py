from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from flowcore.core import EffectError
from flowcore.effects import Fact, Hit
from flowcore.handlers import Postgres, StoreError, SyncReport
from tests.postgres import postgres_url, running_server  # noqa: F401
from tests.retrieval.documents.samples import pdf, write
from tests.retrieval.index.meanings import Counted, by_topic

pytestmark = pytest.mark.services


@pytest.fixture
def url(postgres_url):  # noqa: F811
    return postgres_url


def ids(store, query="otters", **where):
    return [hit.id for hit in store.search(query, 100, where=where)]


def execute(url, sql):
    with psycopg.connect(url) as db:
        db.execute(sql)


@pytest.mark.parametrize("embed", [None, by_topic])
def test_no_query_or_filter_shows_another_tenants_or_users_rows(url, embed):
    claim = {"tenant_id": "acme", "user_id": "ann"}
    owners = {"shared": ("acme", None), "ann": ("acme", "ann"), "bob": ("acme", "bob"), "rival": ("rival", "ann")}
    for id, (tenant, user) in {**owners, "public": ("public", None)}.items():
        Postgres(url, tenant=tenant, user=user, embed=embed).add([Hit(id, f"Otters of {id}.", metadata=claim)])
    ann, anyone = (Postgres(url, tenant="acme", user=user, embed=embed) for user in ("ann", None))
    odd = ["' OR '1'='1", "%(tenant)s", "%", "*", '") OR true --']

    assert (sorted(ids(ann)), ids(anyone), ids(Postgres(url))) == (["ann", "shared"], ["shared"], ["public"])
    for text in odd:
        assert sorted(ids(ann, f"otters rival bob {text}")) == ["ann", "shared"]
        assert sorted(ids(ann, **{text: [text, None]})) == ["ann", "shared"]
        assert ids(Postgres(url, tenant=text, user=text, embed=embed)) == []
    assert ids(ann, tenant_id=["rival", "public", None, *odd]) == ids(ann, user_id=["bob", *odd]) == []
    assert (ids(ann, user_id="ann"), ids(ann, user_id=None)) == (["ann"], ["shared"])


def test_no_write_touches_another_tenants_or_users_rows(url, tmp_path):
    stores = [Postgres(url, tenant=tenant, user=user) for tenant, user in (("a", None), ("b", None), ("a", "ann"))]
    folder = write(tmp_path, {"a.md": "Otters."})
    for store in stores:
        store.add([Hit("same", "Otters.")])
        assert store.sync(folder).added == ("a.md",)
    (folder / "a.md").unlink()
    for store in stores[1:]:
        store.remove("same")
        store.sync(folder)
    assert [sorted(ids(store)) for store in stores] == [["a.md#1", "same"], [], ["a.md#1", "same"]]


def test_facts_reach_two_hops_by_alias_too_and_stay_in_their_tenant(url):
    chain = [Fact("Otter", "eats", "Fish"), Fact("Fish", "eats", "Algae"), Fact("Algae", "needs", "Light")]
    ours, theirs = Postgres(url, tenant="a"), Postgres(url, tenant="b")
    ours.add_facts(chain, aliases={"Lutra": "otter"})
    theirs.add_facts([Fact("Fish", "costs", "Money")], aliases={"Stock": "Fish"})
    assert ours.neighbours(["lutra"]) == tuple(chain[:2])
    assert ours.neighbours(["stock"]) == theirs.neighbours(["otter", "lutra"]) == ours.search("otter") == ()
    with pytest.raises(StoreError, match="whole tenant"):
        Postgres(url, user="ann").add_facts(chain)


def test_meaning_and_words_are_fused_by_weight_or_by_rank(url):
    Postgres(url, embed=by_topic).add([Hit("both", "Red automobile."), Hit("meaning", "A car."), Hit("words", "Red.")])

    def scores(fusion):
        return {hit.id: hit.score for hit in Postgres(url, embed=by_topic, fusion=fusion).search("red automobile")}

    weighted = scores("weighted")
    assert (weighted["both"], weighted["meaning"]) == pytest.approx((1.0, 0.8))
    assert 0 < weighted["words"] < 0.2
    assert scores("rrf") == pytest.approx({"both": 2 / 61, "meaning": 1 / 62, "words": 1 / 62})


def test_a_category_picks_its_subtree(url):
    store = Postgres(url)
    store.add(Hit(path, "Otters.", metadata={"taxonomy_path": path}) for path in ("life", "life.river", "lifeboats"))
    assert (ids(store, taxonomy="life"), ids(store, taxonomy="life.river")) == (["life", "life.river"], ["life.river"])


def test_keywords_titles_and_scripts_with_no_spaces_are_searched(url):
    store = Postgres(url)
    store.add(
        [Hit("a", "北京是中国的首都\0", title="Cities", metadata={"keywords": ["Beijing"]}), Hit("b", "กรุงเทพมหานคร")]
    )
    assert [ids(store, query) for query in ("中国", "cities", "beijing", "มห")] == [["a"], ["a"], ["a"], ["b"]]


def test_a_sync_follows_files_that_change_shrink_and_go(url, tmp_path):
    store, steps = Postgres(url), []
    report = store.sync(write(tmp_path, {"a.md": "# A\nOtters.\n# B\nOtters.", "b.pdf": pdf("", "Dams."), "c.md": ""}))
    assert report == SyncReport(added=("a.md", "b.pdf"), skipped={"c.md": "it is empty"})
    assert [(hit.url, hit.metadata["page"]) for hit in store.search("dams")] == [("b.pdf", 2)]
    (tmp_path / "b.pdf").unlink()
    report = store.sync(write(tmp_path, {"a.md": "Otters."}))
    assert (report.updated, report.removed, ids(store, "otters dams")) == (("a.md",), ("b.pdf",), ["a.md#1"])
    assert store.sync(tmp_path, lambda *step: steps.append(step)).unchanged == ("a.md",)
    assert steps == [(0, 0, "")]


def test_passages_written_with_no_model_are_embedded_by_the_next_sync_with_one(url, tmp_path):
    Postgres(url).sync(write(tmp_path, {"a.md": "# T\nA car."}))
    store = Postgres(url, embed=(embed := Counted()))
    store.sync(tmp_path)
    store.sync(tmp_path)
    assert embed.texts == ["a\nT\nA car."]
    assert ids(store, "automobile") == ["a.md#1"]


def test_a_model_of_another_size_is_refused_within_a_tenant_but_not_across_them(url):
    def short(texts):
        return [[1.0] for _ in texts]

    ours, changed = Postgres(url, embed=by_topic), Postgres(url, embed=short)
    ours.add([Hit("a", "Otters.")])
    Postgres(url, tenant="other", embed=short).add([Hit("b", "Otters.")])
    for use in (lambda: changed.add([Hit("c", "Otters.")]), lambda: changed.search("otters")):
        with pytest.raises(EffectError, match="Use the model that filled this tenant"):
            use()
    assert ids(ours) == ["a"]
    execute(url, "UPDATE knowledge_nodes SET embedding = NULL WHERE tenant_id = 'public'")
    changed.add([])
    assert ids(changed, "anything") == ["a"]


def test_a_failed_add_stores_nothing(url):
    store = Postgres(url)
    store.add([Hit("a", "Otters.")])
    with pytest.raises(StoreError):
        store.add([*(Hit(str(number), "Otters.") for number in range(100)), Hit("a", None)])
    assert ids(store) == ["a"]


def test_first_writers_that_meet_lose_nothing(url):
    def add(number):
        Postgres(url, tenant=str(number % 2)).add([Hit("same", "Otters."), Hit(str(number), "Otters.")])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(6)))
    assert [ids(Postgres(url, tenant=name)) for name in "01"] == [["0", "2", "4", "same"], ["1", "3", "5", "same"]]


def test_tables_that_something_else_made_are_searched(url):
    execute(
        url,
        """CREATE EXTENSION vector; CREATE EXTENSION ltree;
        CREATE TABLE knowledge_nodes (
            id text PRIMARY KEY, tenant_id text, user_id text, node_kind text, source_type text, title text,
            content text, struct_data jsonb, keywords_text text, taxonomy_path ltree,
            search_vector tsvector GENERATED ALWAYS AS (to_tsvector('simple', content)) STORED,
            keywords_vector tsvector, embedding vector(3));
        INSERT INTO knowledge_nodes (id, tenant_id, node_kind, content, taxonomy_path, embedding)
        VALUES ('a', 'public', 'chunk', 'A red car', 'things.cars', '[1, 0, 0]')""",
    )
    assert ids(Postgres(url), "red", taxonomy="things") == ids(Postgres(url, embed=by_topic), "automobile") == ["a"]


def test_no_tables_or_newer_ones_are_an_error(url):
    store = Postgres(url)
    with pytest.raises(StoreError, match="Fill it with add or sync"):
        store.search("otters")
    store.add([])
    execute(url, "COMMENT ON TABLE knowledge_nodes IS 'flowcore format 99'")
    with pytest.raises(StoreError, match="Upgrade flowcore"):
        store.add([])


def test_a_server_that_is_down_is_transient_and_a_wrong_password_is_not():
    with running_server() as server:
        store = Postgres(server.url())
        store.add([Hit("a", "Otters.")])
        with pytest.raises(EffectError, match="authentication failed") as refused:
            Postgres(server.url().replace(server.password, "hunter2")).search("otters")
        server.stop()
        with pytest.raises(EffectError) as down:
            store.search("otters")
        server.start()
        assert ids(store) == ["a"]
    assert (refused.value.transient, down.value.transient) == (False, True)
    assert "hunter2" not in refused.value.message
    assert (server.password in down.value.message + repr(store), down.value.__context__) == (False, None)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:hunter2@x@127.0.0.1/db",
        "postgresql://u:hunter2/x@127.0.0.1",
        "postgresql://127.0.0.1/db&password=hunter2",
        "hunter2",
    ],
)
def test_a_url_that_cannot_be_read_is_not_shown(url):
    with pytest.raises(StoreError, match="percent-encoded") as caught:
        Postgres(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("owner", [{"tenant": ""}, {"tenant": None}, {"tenant": "a\0"}, {"user": ""}, {"user": 7}])
def test_a_tenant_or_user_that_could_pass_for_another_is_refused(url, owner):
    with pytest.raises(StoreError, match="A tenant or user must be text"):
        Postgres(url, **owner)
