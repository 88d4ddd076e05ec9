"""Stand-ins for Google's APIs, on loopback.

Each request is checked against the API's discovery document, which google-api-python-client ships, and so is each
reply. Limits and errors follow the descriptions in those documents.
"""

import json
import re
import threading
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

KEY, TOKEN = "key-that-is-secret", "token-that-is-secret"
TYPES = {"string": str, "integer": int, "number": int | float, "boolean": bool, "array": list, "object": dict}


class Refusal(Exception):
    def __init__(self, message, status=400):
        self.reply = (status, {}, {"error": {"code": status, "message": message}})


class Server(ThreadingHTTPServer):
    """Gives the replies in `script` first, each as (status, headers, body), and then its own."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Responder)
        self.url, self.requests, self.script = f"http://127.0.0.1:{self.server_port}", [], []
        threading.Thread(target=self.serve_forever, args=(0.002,), daemon=True).start()

    def answer(self, request):
        raise Refusal("Not found", 404)

    def stop(self):
        self.shutdown()
        self.server_close()


class Responder(BaseHTTPRequestHandler):
    def respond(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
        request = SimpleNamespace(method=self.command, path=url.path, query=dict(parse_qsl(url.query)))
        request.headers, request.body = self.headers, json.loads(body) if body.startswith(b"{") else body
        self.server.requests.append(request)
        try:
            script = self.server.script
            status, headers, reply = script.pop(0) if script else (200, {}, self.server.answer(request))
        except Refusal as refusal:
            status, headers, reply = refusal.reply
        with suppress(ConnectionError):
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    do_GET = do_POST = respond

    def log_message(self, *_):
        pass


@cache
def description(api):
    return json.loads((files("googleapiclient") / f"discovery_cache/documents/{api}.json").read_bytes())


def method_of(api, resources, name, request):
    """The description of a method, if `request` is addressed to it."""
    found = description(api)
    for resource in resources.split("."):
        found = found["resources"][resource]
    method = found["methods"][name]
    if request.method != method["httpMethod"] or not re.fullmatch(
        re.sub(r"{\w+}", "[^/]+", f"/{method['flatPath']}"), request.path
    ):
        raise Refusal("Not found", 404)
    return method


def conforming(api, schema, value):
    schema = description(api)["schemas"][schema["$ref"]] if "$ref" in schema else schema
    if not isinstance(value, TYPES.get(schema["type"], object)) or value not in schema.get("enum", [value]):
        raise Refusal(f"Invalid value {value!r}")
    if schema.get("format") == "int32" and abs(value) >= 2**31:
        raise Refusal(f"Invalid value {value!r}")
    for item in value if "items" in schema else ():
        conforming(api, schema["items"], item)
    for name in value if "properties" in schema else ():
        if name not in schema["properties"]:
            raise Refusal(f"Unknown name {name!r}")
        conforming(api, schema["properties"][name], value[name])
    return value


def overlap(query, text):
    return len(set(re.findall(r"\w+", query.lower())) & set(re.findall(r"\w+", text.lower())))


def ranked(query, items, text):
    return sorted((item for item in items if overlap(query, text(item))), key=lambda item: -overlap(query, text(item)))


def without_empty(**fields):
    """Google's JSON leaves out what is empty."""
    return {name: value for name, value in fields.items() if value}


class CustomSearch(Server):
    """Searches `pages`, each a dict of link, title and snippet."""

    API = "customsearch.v1"
    pages = ()

    def answer(self, request):
        method, asked = method_of(self.API, "cse", "list", request), request.query
        for name, value in asked.items():
            if not (parameter := method["parameters"].get(name)):
                raise Refusal(f"Unknown name {name!r}")
            conforming(self.API, parameter, int(value) if parameter["type"] == "integer" else value)
        if request.headers["x-goog-api-key"] != KEY:
            raise Refusal("API key not valid. Please pass a valid API key.")
        start, count = int(asked.get("start", 1)), int(asked.get("num", 10))
        if not (asked.get("q") and asked.get("cx") and 1 <= count <= 10 and start + count <= 100):
            raise Refusal("Request contains an invalid argument.")
        on_site = [page for page in self.pages if asked.get("siteSearch", "") in page["link"]]
        found = ranked(asked["q"], on_site, lambda page: page["snippet"])[start - 1 :]
        queries = without_empty(request=[{"startIndex": start}], nextPage=found[count:] and [{"count": count}])
        return conforming(self.API, method["response"], without_empty(queries=queries, items=found[:count]))


class DiscoveryEngine(Server):
    """Searches `documents`, and sends back all their fields but the `unretrievable`. Also ranks, and gives tokens."""

    API = "discoveryengine.v1"
    documents, unretrievable, largest_page = (), (), 100

    def answer(self, request):
        if request.path == "/token":
            return {"access_token": TOKEN, "expires_in": 3600}
        if request.headers["authorization"] != f"Bearer {TOKEN}":
            raise Refusal("Request had invalid authentication credentials.", 401)
        name = "rank" if request.path.endswith(":rank") else "search"
        resource = "rankingConfigs" if name == "rank" else "collections.dataStores.servingConfigs"
        method = method_of(self.API, f"projects.locations.{resource}", name, request)
        reply = getattr(self, name)(conforming(self.API, method["request"], request.body))
        return conforming(self.API, method["response"], reply)

    def search(self, body):
        others = json.dumps({name: value for name, value in body.items() if name != "pageToken"}, sort_keys=True)
        start, _, first_call = body.get("pageToken", f"0 {others}").partition(" ")
        if first_call != others:
            raise Refusal("All other parameters must match the call that provided the page token.")
        end, passes = int(start) + min(body.get("pageSize") or 50, self.largest_page), parsed(body.get("filter", ""))
        found = ranked(body["query"], filter(passes, self.documents), lambda fields: fields["content"])
        results = [{"id": fields["id"], "document": self.document(fields)} for fields in found[int(start) : end]]
        return without_empty(results=results, nextPageToken=found[end:] and f"{end} {others}")

    def document(self, fields):
        sent = {name: value for name, value in fields.items() if name not in ("id", *self.unretrievable)}
        return {"id": fields["id"], "structData": sent}

    def rank(self, body):
        records = body["records"]
        if not 0 < len(records) <= 1000 or not all(record.get("title") or record.get("content") for record in records):
            raise Refusal("At least one of title or content should be set, in at most 1000 records.")
        scored = [{**record, "score": overlap(body["query"], record["content"]) / 10 or 1e-5} for record in records]
        return {"records": sorted(scored, key=lambda record: -record["score"])[: body.get("topN") or None]}


LITERAL, EQUAL = r'"(?:[^"\\]|\\["\\])*"', r"(\w+) = (-?[\d.]+)"
CLAUSE = re.compile(rf"(?:(\w+): ANY\(({LITERAL}(?:, {LITERAL})*)\)|\({EQUAL}(?: OR {EQUAL})*\))(?: AND (?=.)|$)")


def parsed(expression):
    """The part of the filter language that has text, numbers, AND and OR, as a test of a document's fields."""
    if CLAUSE.sub("", expression):
        raise Refusal(f"Invalid filter syntax {expression!r}")
    clauses = [
        [(clause[1], value) for value in json.loads(f"[{clause[2]}]")]
        if clause[1]
        else [(name, float(number)) for name, number in re.findall(EQUAL, clause[0])]
        for clause in CLAUSE.finditer(expression)
    ]

    def has(held, value):
        return value in held if isinstance(held, list) else value == held

    return lambda fields: all(any(has(fields.get(name), value) for name, value in clause) for clause in clauses)
