--
-- PostgreSQL database dump
--


-- Dumped from database version 18.6
-- Dumped by pg_dump version 18.6

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: flowcore_journal; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA flowcore_journal;


--
-- Name: append(bigint, text); Type: FUNCTION; Schema: flowcore_journal; Owner: -
--

CREATE FUNCTION flowcore_journal.append(place bigint, entries text) RETURNS void
    LANGUAGE plpgsql
    AS $$ BEGIN
    IF place & 4294967295 > 0 AND NOT EXISTS (SELECT FROM batches WHERE key = place - 1) THEN
        RAISE SQLSTATE 'FC003';
    END IF;
    INSERT INTO batches VALUES (place, entries) ON CONFLICT DO NOTHING;
    IF FOUND THEN RETURN; END IF;
    IF EXISTS (SELECT FROM batches WHERE key = place AND text = entries) THEN RAISE SQLSTATE 'FC002'; END IF;
    RAISE SQLSTATE 'FC001';
END $$;


--
-- Name: fence(bigint, text); Type: FUNCTION; Schema: flowcore_journal; Owner: -
--

CREATE FUNCTION flowcore_journal.fence(run bigint, held text) RETURNS void
    LANGUAGE plpgsql
    AS $$ BEGIN
    PERFORM FROM leases WHERE number = run AND token = held FOR KEY SHARE;
    IF NOT FOUND THEN RAISE SQLSTATE 'FC001'; END IF;
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: leases; Type: TABLE; Schema: flowcore_journal; Owner: -
--

CREATE TABLE flowcore_journal.leases (
    number bigint NOT NULL,
    token text NOT NULL,
    term interval NOT NULL,
    renewed timestamp with time zone DEFAULT clock_timestamp() NOT NULL
)
WITH (fillfactor='50');


--
-- Name: live(flowcore_journal.leases); Type: FUNCTION; Schema: flowcore_journal; Owner: -
--

CREATE FUNCTION flowcore_journal.live(lease flowcore_journal.leases) RETURNS boolean
    LANGUAGE sql STABLE
    AS $$SELECT greatest(lease.renewed, pg_postmaster_start_time()) + lease.term > now()$$;


--
-- Name: recount(text[], bigint[], text[]); Type: FUNCTION; Schema: flowcore_journal; Owner: -
--

CREATE FUNCTION flowcore_journal.recount(names text[], changes bigint[], texts text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    blob record;
BEGIN
    FOR blob IN SELECT * FROM unnest(names, changes, texts) AS planned (name, change, text) LOOP
        IF blob.text IS NULL THEN
            UPDATE blobs SET uses = uses + blob.change WHERE name = blob.name AND uses + blob.change > 0;
        ELSIF blob.text = '' THEN
            DELETE FROM blobs WHERE name = blob.name AND uses + blob.change <= 0;
        ELSE
            INSERT INTO blobs VALUES (blob.name, blob.change, blob.text) ON CONFLICT DO NOTHING;
        END IF;
        IF NOT FOUND THEN RAISE serialization_failure USING MESSAGE = 'shared content changed meanwhile'; END IF;
    END LOOP;
END $$;


--
-- Name: refuse(); Type: FUNCTION; Schema: flowcore_journal; Owner: -
--

CREATE FUNCTION flowcore_journal.refuse() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN RAISE 'a newer flowcore has brought this journal to format 2, so upgrade flowcore here too'; END $$;


--
-- Name: batches; Type: TABLE; Schema: flowcore_journal; Owner: -
--

CREATE TABLE flowcore_journal.batches (
    key bigint NOT NULL,
    text text NOT NULL
);


--
-- Name: blobs; Type: TABLE; Schema: flowcore_journal; Owner: -
--

CREATE TABLE flowcore_journal.blobs (
    name text NOT NULL COLLATE pg_catalog."C",
    uses bigint NOT NULL,
    text text NOT NULL
)
WITH (fillfactor='90');


--
-- Name: labels; Type: TABLE; Schema: flowcore_journal; Owner: -
--

CREATE TABLE flowcore_journal.labels (
    label text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL
);


--
-- Name: orders; Type: TABLE; Schema: flowcore_journal; Owner: -
--

CREATE TABLE flowcore_journal.orders (
    number bigint NOT NULL,
    id text NOT NULL,
    kind text NOT NULL,
    text text NOT NULL,
    "time" double precision NOT NULL,
    refusal text
);


--
-- Name: pieces; Type: TABLE; Schema: flowcore_journal; Owner: -
--

CREATE TABLE flowcore_journal.pieces (
    number bigint NOT NULL,
    key bigint NOT NULL,
    text text NOT NULL
);


--
-- Name: runs; Type: TABLE; Schema: flowcore_journal; Owner: -
--

CREATE TABLE flowcore_journal.runs (
    number bigint NOT NULL,
    id text NOT NULL,
    thread text,
    status text NOT NULL,
    closed integer NOT NULL,
    flow text NOT NULL,
    meta text NOT NULL,
    started double precision NOT NULL,
    ended double precision,
    in_doubt text,
    error text,
    usage text,
    cost double precision DEFAULT 0,
    pending text,
    wake_at double precision,
    note text,
    forked_from text,
    origin text,
    queue text,
    place bigint,
    tries integer DEFAULT 0 NOT NULL,
    blocked integer DEFAULT 0 NOT NULL,
    unbegun integer DEFAULT 0 NOT NULL,
    copied integer DEFAULT 0 NOT NULL
);


--
-- Name: TABLE runs; Type: COMMENT; Schema: flowcore_journal; Owner: -
--

COMMENT ON TABLE flowcore_journal.runs IS 'flowcore journal, format 2';


--
-- Name: runs_number_seq; Type: SEQUENCE; Schema: flowcore_journal; Owner: -
--

ALTER TABLE flowcore_journal.runs ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME flowcore_journal.runs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Data for Name: batches; Type: TABLE DATA; Schema: flowcore_journal; Owner: -
--

INSERT INTO flowcore_journal.batches VALUES (4294967296, '["Qn2dyUvoEshb",{"type":"started","run_id":"done","time":1798686134.938279,"flow":{"type":"sequence","parts":{"$":"RgIOinO79c5EEiViyMymRrJA"}},"state_type":"tests.promises.stored:Order","reducers":{"notes":"append","hits":"overwrite","counts":"merge","total":"custom","copy":"overwrite"},"input":{"notes":[],"hits":[],"counts":{},"total":"0","copy":0},"thread":"done","patch":[],"meta":{"name":"done"},"edition":2}]');
INSERT INTO flowcore_journal.batches VALUES (4294967297, '["pDVAakSkDl-5",{"type":"decision","address":"price/items:","kind":"items","value":{"items":["tea","jam"],"keys":["tea","jam"]}},{"type":"outcome","address":"find/Now#0","node":"find","kind":"Now","request":{},"reply":1798686134.9738235,"time":1798686134.9738235,"source":"machine"},{"type":"outcome","address":"find/Emit#0","node":"find","kind":"Emit","request":{"value":{"at":true}},"source":"machine"},{"type":"due","address":"find/arm:0.1/Sleep#0","time":1798686194.9746602,"seconds":60.0,"is_sleep":true}]');
INSERT INTO flowcore_journal.batches VALUES (4294967298, '["Iqpaed6huiWA",{"type":"outcome","address":"price/item=tea/Extract#0","node":"price","kind":"Extract","request":{"schema":{"type":"object","title":"Price","properties":{"amount":{"type":"string"}},"required":["amount"],"additionalProperties":false},"prompt":"tea"},"reply":{"amount":"1.50"},"time":1798686134.9747198,"seconds":0.008258}]');
INSERT INTO flowcore_journal.batches VALUES (4294967299, '["exYtblvIrAjX",{"type":"visit","address":"price/item=tea","node":"price","writes":[{"field":"total","value":"1.50"},{"field":"counts","value":{"$":"HGCeogkQPIBSKdRO9jjGayMf"}}],"values":{"total":"1.50"}}]');
INSERT INTO flowcore_journal.batches VALUES (4294967300, '["0e72kWl8wib0",{"type":"outcome","address":"price/item=jam/Extract#0","node":"price","kind":"Extract","request":{"schema":{"type":"object","title":"Price","properties":{"amount":{"type":"string"}},"required":["amount"],"additionalProperties":false},"prompt":"jam"},"reply":{"amount":"1.50"},"time":1798686134.974723,"seconds":0.028201}]');
INSERT INTO flowcore_journal.batches VALUES (4294967301, '["t1AdwMQwLawe",{"type":"visit","address":"price/item=jam","node":"price","writes":[{"field":"total","value":"1.50"},{"field":"counts","value":{"$":"EEoZTxhOtSCIGmYWU8etGxxA"}}],"values":{"total":"1.50"}},{"type":"visit","address":"price","node":"price","after":["price/item=tea","price/item=jam"],"values":{"total":"3.00"},"kind":"join"}]');
INSERT INTO flowcore_journal.batches VALUES (4294967302, '["HeBJnylB_RlG",{"type":"outcome","address":"find/arm:0.0/Search#0","node":"find","kind":"Search","request":{"query":"owls","k":2},"reply":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}],"time":1798686134.9747233,"seconds":0.037595}]');
INSERT INTO flowcore_journal.batches VALUES (4294967303, '["XY1XMNtfHjFQ",{"type":"decision","address":"find/winner:0","kind":"winner","value":0},{"type":"outcome","address":"find/arm:0.1/Sleep#0","node":"find","kind":"Sleep","request":{"seconds":60.0},"error":{"message":"The effect was cancelled.","kind":"cancelled"},"cancelled":true,"time":1798686134.9746602,"seconds":0.046865,"source":"machine"},{"type":"visit","address":"find","node":"find","writes":[{"field":"hits","value":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}]}]},{"type":"visit","address":"join:find","node":"parallel","after":["find","price"],"values":{"total":"3.00"},"kind":"join"}]');
INSERT INTO flowcore_journal.batches VALUES (4294967304, '["c5-BNJ2oHtTI",{"type":"outcome","address":"round:0/talk/Chat#0","node":"talk","kind":"Chat","request":{"prompt":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"system":"Be brief."},"error":{"message":"busy","transient":true},"time":1798686135.028385,"seconds":0.00645}]');
INSERT INTO flowcore_journal.batches VALUES (4294967305, '["1FqAZztUukzp",{"type":"raised","address":"round:0/talk","error":{"message":"busy","transient":true,"node":"round:0/talk","effect":"round:0/talk/Chat#0"},"after":["join:find"],"trace":["tests/promises/stored.py:73 in talk","flowcore/testing/fakes.py:30 in answer","flowcore/testing/fakes.py:42 in _given"]}]');
INSERT INTO flowcore_journal.batches VALUES (4294967306, '["jUOST8yajecj",{"type":"outcome","address":"round:0/attempt:2/talk/backoff:/Sleep#0","node":"talk","kind":"Sleep","request":{"seconds":0.0},"time":1798686135.0392532,"seconds":0.001628,"source":"machine"},{"type":"decision","address":"round:0/attempt:2/undo:talk","kind":"undo","value":{"visits":[],"effects":["round:0/talk/Chat#0","round:0/attempt:2/talk/backoff:/Sleep#0"],"kept":[]}}]');
INSERT INTO flowcore_journal.batches VALUES (4294967307, '["9sKmY8TEQ2vE",{"type":"outcome","address":"round:0/attempt:2/talk/Chat#0","node":"talk","kind":"Chat","request":{"prompt":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"system":"Be brief."},"reply":{"text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"tool_calls":[],"usage":{"input_tokens":9,"output_tokens":3},"finish_reason":"stop"},"time":1798686135.0411074,"seconds":0.002744,"usage":{"input_tokens":9,"output_tokens":3}}]');
INSERT INTO flowcore_journal.batches VALUES (4294967308, '["owIt7TTl4KNl",{"type":"visit","address":"round:0/attempt:2/talk","node":"talk","after":["join:find"],"writes":[{"field":"notes","value":[{"$":"JTOq8KflR4sauf_q74OQdnJV"}]}]},{"type":"decision","address":"round:0/until:talk","kind":"until","value":false}]');
INSERT INTO flowcore_journal.batches VALUES (4294967309, '["I4N0fyO09qrO",{"type":"outcome","address":"round:1/talk/Chat#0","node":"talk","kind":"Chat","request":{"prompt":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"system":"Be brief."},"reply":{"text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"tool_calls":[],"usage":{"input_tokens":9,"output_tokens":3},"finish_reason":"stop"},"time":1798686135.0506225,"seconds":0.010483,"usage":{"input_tokens":9,"output_tokens":3}}]');
INSERT INTO flowcore_journal.batches VALUES (4294967310, '["bO9u8wG7Vzkt",{"type":"visit","address":"round:1/talk","node":"talk","after":["round:0/attempt:2/talk"],"writes":[{"field":"notes","value":[{"$":"JTOq8KflR4sauf_q74OQdnJV"}]}]},{"type":"decision","address":"round:1/until:talk","kind":"until","value":true},{"type":"decision","address":"route:graph","kind":"route","value":["True"]},{"type":"visit","address":"graph/input:","node":"graph","after":["round:1/talk"],"writes":{"$+":[{"$":"u1DCs77RgDHvBoRdwDhMa1Ix"},{"field":"counts","value":{"$=":{"$+":[{"$":"l2FyM5sb9P9ax5QGipqIMlPR"},"jam37",37,"jam38",38,"jam39",39]}},"replace":true},{"field":"total","value":"3.00","replace":true},{"field":"copy","value":0}]},"kind":"input","reducers":{"notes":"append","hits":"overwrite","counts":"merge","total":"custom","copy":"overwrite"}},{"type":"visit","address":"graph/split","node":"split","after":["graph/input:"],"sends":[{"to":"copy","copies":[[{"field":"copy","value":1}],[{"field":"copy","value":2}]]}]},{"type":"visit","address":"graph/send:0/copy","node":"copy","after":["graph/split"],"writes":[{"field":"notes","value":["copy 1"]}]},{"type":"visit","address":"graph/send:1/copy","node":"copy","after":["graph/split"],"writes":[{"field":"notes","value":["copy 2"]}]},{"type":"visit","address":"graph/sends:copy","node":"copy","after":["graph/send:0/copy","graph/send:1/copy"],"kind":"join"},{"type":"visit","address":"graph","node":"graph","after":["round:1/talk"],"writes":[{"field":"notes","value":["copy 1"]},{"field":"notes","value":["copy 2"]}]},{"type":"opened","address":"pay/AskHuman#0","node":"pay","kind":"AskHuman","request":{"question":"Pay?","reply":{"type":"boolean"},"key":"pay"},"why":"question"},{"type":"opened","address":"timeout:pay/Timeout#0","node":"pay","kind":"Timeout","request":{"seconds":10000000000.0},"why":"deadline","time":11798686135.070257},{"type":"ended","status":"paused","time":1798686135.0703022,"state":{"$":"cON7PBUIQTNF7ipb5rsWHwH_"},"pending":[{"id":"pay/AskHuman#0","kind":"question","address":"pay/AskHuman#0","due":11798686135.070257}],"wake_at":11798686135.070257,"forgotten":[]}]');
INSERT INTO flowcore_journal.batches VALUES (8589934592, '["YXVyTlBhmr5B",{"type":"started","run_id":"paused","time":1798686135.0887713,"flow":{"type":"sequence","parts":{"$":"RgIOinO79c5EEiViyMymRrJA"}},"state_type":"tests.promises.stored:Order","reducers":{"notes":"append","hits":"overwrite","counts":"merge","total":"custom","copy":"overwrite"},"input":{"notes":[],"hits":[],"counts":{},"total":"0","copy":0},"thread":"paused","patch":[],"meta":{"name":"paused"},"edition":2}]');
INSERT INTO flowcore_journal.batches VALUES (8589934593, '["E-DEcxne3K1Y",{"type":"decision","address":"price/items:","kind":"items","value":{"items":["tea","jam"],"keys":["tea","jam"]}},{"type":"outcome","address":"find/Now#0","node":"find","kind":"Now","request":{},"reply":1798686135.095657,"time":1798686135.095657,"source":"machine"},{"type":"outcome","address":"find/Emit#0","node":"find","kind":"Emit","request":{"value":{"at":true}},"source":"machine"},{"type":"due","address":"find/arm:0.1/Sleep#0","time":1798686195.0959094,"seconds":60.0,"is_sleep":true}]');
INSERT INTO flowcore_journal.batches VALUES (8589934594, '["pixlZV_MN-hI",{"type":"outcome","address":"price/item=tea/Extract#0","node":"price","kind":"Extract","request":{"schema":{"type":"object","title":"Price","properties":{"amount":{"type":"string"}},"required":["amount"],"additionalProperties":false},"prompt":"tea"},"reply":{"amount":"1.50"},"time":1798686135.0959578,"seconds":0.004016}]');
INSERT INTO flowcore_journal.batches VALUES (8589934595, '["exYtblvIrAjX",{"type":"visit","address":"price/item=tea","node":"price","writes":[{"field":"total","value":"1.50"},{"field":"counts","value":{"$":"HGCeogkQPIBSKdRO9jjGayMf"}}],"values":{"total":"1.50"}}]');
INSERT INTO flowcore_journal.batches VALUES (8589934597, '["t1AdwMQwLawe",{"type":"visit","address":"price/item=jam","node":"price","writes":[{"field":"total","value":"1.50"},{"field":"counts","value":{"$":"EEoZTxhOtSCIGmYWU8etGxxA"}}],"values":{"total":"1.50"}},{"type":"visit","address":"price","node":"price","after":["price/item=tea","price/item=jam"],"values":{"total":"3.00"},"kind":"join"}]');
INSERT INTO flowcore_journal.batches VALUES (8589934599, '["y58J6gztMSVJ",{"type":"decision","address":"find/winner:0","kind":"winner","value":0},{"type":"outcome","address":"find/arm:0.1/Sleep#0","node":"find","kind":"Sleep","request":{"seconds":60.0},"error":{"message":"The effect was cancelled.","kind":"cancelled"},"cancelled":true,"time":1798686135.0959094,"seconds":0.028898,"source":"machine"},{"type":"visit","address":"find","node":"find","writes":[{"field":"hits","value":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}]}]},{"type":"visit","address":"join:find","node":"parallel","after":["find","price"],"values":{"total":"3.00"},"kind":"join"}]');
INSERT INTO flowcore_journal.batches VALUES (8589934601, '["1FqAZztUukzp",{"type":"raised","address":"round:0/talk","error":{"message":"busy","transient":true,"node":"round:0/talk","effect":"round:0/talk/Chat#0"},"after":["join:find"],"trace":["tests/promises/stored.py:73 in talk","flowcore/testing/fakes.py:30 in answer","flowcore/testing/fakes.py:42 in _given"]}]');
INSERT INTO flowcore_journal.batches VALUES (8589934603, '["HzKPa_UmpN1k",{"type":"outcome","address":"round:0/attempt:2/talk/Chat#0","node":"talk","kind":"Chat","request":{"prompt":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"system":"Be brief."},"reply":{"text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"tool_calls":[],"usage":{"input_tokens":9,"output_tokens":3},"finish_reason":"stop"},"time":1798686135.1374695,"seconds":0.001044,"usage":{"input_tokens":9,"output_tokens":3}}]');
INSERT INTO flowcore_journal.batches VALUES (8589934605, '["ouB0TcMVJRDq",{"type":"outcome","address":"round:1/talk/Chat#0","node":"talk","kind":"Chat","request":{"prompt":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"system":"Be brief."},"reply":{"text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"tool_calls":[],"usage":{"input_tokens":9,"output_tokens":3},"finish_reason":"stop"},"time":1798686135.1430848,"seconds":0.001864,"usage":{"input_tokens":9,"output_tokens":3}}]');
INSERT INTO flowcore_journal.batches VALUES (12884901889, '["gKv2CJsCxw8l",{"type":"decision","address":"price/items:","kind":"items","value":{"items":["tea","jam"],"keys":["tea","jam"]}},{"type":"outcome","address":"find/Now#0","node":"find","kind":"Now","request":{},"reply":1798686135.1606538,"time":1798686135.1606538,"source":"machine"},{"type":"outcome","address":"find/Emit#0","node":"find","kind":"Emit","request":{"value":{"at":true}},"source":"machine"},{"type":"due","address":"find/arm:0.1/Sleep#0","time":1798686195.1609104,"seconds":60.0,"is_sleep":true}]');
INSERT INTO flowcore_journal.batches VALUES (12884901891, '["exYtblvIrAjX",{"type":"visit","address":"price/item=tea","node":"price","writes":[{"field":"total","value":"1.50"},{"field":"counts","value":{"$":"HGCeogkQPIBSKdRO9jjGayMf"}}],"values":{"total":"1.50"}}]');
INSERT INTO flowcore_journal.batches VALUES (12884901893, '["t1AdwMQwLawe",{"type":"visit","address":"price/item=jam","node":"price","writes":[{"field":"total","value":"1.50"},{"field":"counts","value":{"$":"EEoZTxhOtSCIGmYWU8etGxxA"}}],"values":{"total":"1.50"}},{"type":"visit","address":"price","node":"price","after":["price/item=tea","price/item=jam"],"values":{"total":"3.00"},"kind":"join"}]');
INSERT INTO flowcore_journal.batches VALUES (12884901895, '["mTw6TD5unBGO",{"type":"decision","address":"find/winner:0","kind":"winner","value":0},{"type":"outcome","address":"find/arm:0.1/Sleep#0","node":"find","kind":"Sleep","request":{"seconds":60.0},"error":{"message":"The effect was cancelled.","kind":"cancelled"},"cancelled":true,"time":1798686135.1609104,"seconds":0.011288,"source":"machine"},{"type":"visit","address":"find","node":"find","writes":[{"field":"hits","value":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}]}]},{"type":"visit","address":"join:find","node":"parallel","after":["find","price"],"values":{"total":"3.00"},"kind":"join"}]');
INSERT INTO flowcore_journal.batches VALUES (12884901897, '["1FqAZztUukzp",{"type":"raised","address":"round:0/talk","error":{"message":"busy","transient":true,"node":"round:0/talk","effect":"round:0/talk/Chat#0"},"after":["join:find"],"trace":["tests/promises/stored.py:73 in talk","flowcore/testing/fakes.py:30 in answer","flowcore/testing/fakes.py:42 in _given"]}]');
INSERT INTO flowcore_journal.batches VALUES (12884901899, '["YS1Devuar9iQ",{"type":"outcome","address":"round:0/attempt:2/talk/Chat#0","node":"talk","kind":"Chat","request":{"prompt":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"system":"Be brief."},"reply":{"text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"tool_calls":[],"usage":{"input_tokens":9,"output_tokens":3},"finish_reason":"stop"},"time":1798686135.1771727,"seconds":0.000936,"usage":{"input_tokens":9,"output_tokens":3}},{"type":"visit","address":"round:0/attempt:2/talk","node":"talk","after":["join:find"],"writes":[{"field":"notes","value":[{"$":"JTOq8KflR4sauf_q74OQdnJV"}]}]},{"type":"decision","address":"round:0/until:talk","kind":"until","value":false}]');
INSERT INTO flowcore_journal.batches VALUES (12884901901, '["93Xe3g1RmlbI",{"type":"visit","address":"round:1/talk","node":"talk","after":["round:0/attempt:2/talk"],"writes":[{"field":"notes","value":[{"$":"JTOq8KflR4sauf_q74OQdnJV"}]}]},{"type":"decision","address":"round:1/until:talk","kind":"until","value":true},{"type":"decision","address":"route:graph","kind":"route","value":["True"]},{"type":"visit","address":"graph/input:","node":"graph","after":["round:1/talk"],"writes":{"$+":[{"$":"u1DCs77RgDHvBoRdwDhMa1Ix"},{"field":"counts","value":{"$=":{"$+":[{"$":"l2FyM5sb9P9ax5QGipqIMlPR"},"jam37",37,"jam38",38,"jam39",39]}},"replace":true},{"field":"total","value":"3.00","replace":true},{"field":"copy","value":0}]},"kind":"input","reducers":{"notes":"append","hits":"overwrite","counts":"merge","total":"custom","copy":"overwrite"}},{"type":"visit","address":"graph/split","node":"split","after":["graph/input:"],"sends":[{"to":"copy","copies":[[{"field":"copy","value":1}],[{"field":"copy","value":2}]]}]},{"type":"visit","address":"graph/send:0/copy","node":"copy","after":["graph/split"],"writes":[{"field":"notes","value":["copy 1"]}]},{"type":"visit","address":"graph/send:1/copy","node":"copy","after":["graph/split"],"writes":[{"field":"notes","value":["copy 2"]}]},{"type":"visit","address":"graph/sends:copy","node":"copy","after":["graph/send:0/copy","graph/send:1/copy"],"kind":"join"},{"type":"visit","address":"graph","node":"graph","after":["round:1/talk"],"writes":[{"field":"notes","value":["copy 1"]},{"field":"notes","value":["copy 2"]}]},{"type":"opened","address":"pay/AskHuman#0","node":"pay","kind":"AskHuman","request":{"question":"Pay?","reply":{"type":"boolean"},"key":"pay"},"why":"question"},{"type":"opened","address":"timeout:pay/Timeout#0","node":"pay","kind":"Timeout","request":{"seconds":10000000000.0},"why":"deadline","time":11798686135.1842},{"type":"ended","status":"paused","time":1798686135.1842372,"state":{"$":"cON7PBUIQTNF7ipb5rsWHwH_"},"pending":[{"id":"pay/AskHuman#0","kind":"question","address":"pay/AskHuman#0","due":11798686135.1842}],"wake_at":11798686135.1842,"forgotten":[]}]');
INSERT INTO flowcore_journal.batches VALUES (4294967312, '["SHvd6tzzxOpl",{"type":"outcome","address":"pay/Pay#0","node":"pay","kind":"Pay","request":{"amount":"3.00"},"reply":"paid 3.00","safe":false,"time":1798686135.2103994,"seconds":0.003474}]');
INSERT INTO flowcore_journal.batches VALUES (12884901902, '["Aq9VjaN2xtc9",{"type":"resumed","time":1798686135.2328238},{"type":"outcome","address":"pay/AskHuman#0","node":"pay","kind":"AskHuman","request":{"question":"Pay?","reply":{"type":"boolean"},"key":"pay"},"reply":true,"source":"answer"},{"type":"opened","address":"pay/Pay#0","node":"pay","kind":"Pay","request":{"amount":"3.00"},"why":"started","time":1798686135.235681}]');
INSERT INTO flowcore_journal.batches VALUES (12884901904, '["__7e03hAKqZz",{"type":"raised","address":"pay","error":{"message":"TimeoutError","kind":"TimeoutError","transient":true,"in_doubt":true,"node":"pay","effect":"pay/Pay#0"},"after":["graph"],"trace":["tests/promises/stored.py:79 in pay","flowcore/testing/fakes.py:30 in answer","flowcore/testing/fakes.py:42 in _given"]},{"type":"ended","status":"failed","time":1798686135.2408378,"state":{"$":"cON7PBUIQTNF7ipb5rsWHwH_"},"error":{"message":"TimeoutError","kind":"TimeoutError","transient":true,"in_doubt":true,"node":"pay","effect":"pay/Pay#0"},"forgotten":[{"kind":"Pay","request":{"amount":"3.00"}}]}]');
INSERT INTO flowcore_journal.batches VALUES (8589934596, '["HYsmNR7TMQBP",{"type":"outcome","address":"price/item=jam/Extract#0","node":"price","kind":"Extract","request":{"schema":{"type":"object","title":"Price","properties":{"amount":{"type":"string"}},"required":["amount"],"additionalProperties":false},"prompt":"jam"},"reply":{"amount":"1.50"},"time":1798686135.095958,"seconds":0.014035}]');
INSERT INTO flowcore_journal.batches VALUES (8589934598, '["iKcDPvJOPCZ5",{"type":"outcome","address":"find/arm:0.0/Search#0","node":"find","kind":"Search","request":{"query":"owls","k":2},"reply":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}],"time":1798686135.0959582,"seconds":0.022613}]');
INSERT INTO flowcore_journal.batches VALUES (8589934600, '["5NG1UP8mYk2R",{"type":"outcome","address":"round:0/talk/Chat#0","node":"talk","kind":"Chat","request":{"prompt":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"system":"Be brief."},"error":{"message":"busy","transient":true},"time":1798686135.1254094,"seconds":0.008017}]');
INSERT INTO flowcore_journal.batches VALUES (8589934602, '["1bYlsR4H8GRW",{"type":"outcome","address":"round:0/attempt:2/talk/backoff:/Sleep#0","node":"talk","kind":"Sleep","request":{"seconds":0.0},"time":1798686135.1363118,"seconds":0.000999,"source":"machine"},{"type":"decision","address":"round:0/attempt:2/undo:talk","kind":"undo","value":{"visits":[],"effects":["round:0/talk/Chat#0","round:0/attempt:2/talk/backoff:/Sleep#0"],"kept":[]}}]');
INSERT INTO flowcore_journal.batches VALUES (8589934604, '["owIt7TTl4KNl",{"type":"visit","address":"round:0/attempt:2/talk","node":"talk","after":["join:find"],"writes":[{"field":"notes","value":[{"$":"JTOq8KflR4sauf_q74OQdnJV"}]}]},{"type":"decision","address":"round:0/until:talk","kind":"until","value":false}]');
INSERT INTO flowcore_journal.batches VALUES (8589934606, '["A05Z92EZ6DSB",{"type":"visit","address":"round:1/talk","node":"talk","after":["round:0/attempt:2/talk"],"writes":[{"field":"notes","value":[{"$":"JTOq8KflR4sauf_q74OQdnJV"}]}]},{"type":"decision","address":"round:1/until:talk","kind":"until","value":true},{"type":"decision","address":"route:graph","kind":"route","value":["True"]},{"type":"visit","address":"graph/input:","node":"graph","after":["round:1/talk"],"writes":{"$+":[{"$":"u1DCs77RgDHvBoRdwDhMa1Ix"},{"field":"counts","value":{"$=":{"$+":[{"$":"l2FyM5sb9P9ax5QGipqIMlPR"},"jam37",37,"jam38",38,"jam39",39]}},"replace":true},{"field":"total","value":"3.00","replace":true},{"field":"copy","value":0}]},"kind":"input","reducers":{"notes":"append","hits":"overwrite","counts":"merge","total":"custom","copy":"overwrite"}},{"type":"visit","address":"graph/split","node":"split","after":["graph/input:"],"sends":[{"to":"copy","copies":[[{"field":"copy","value":1}],[{"field":"copy","value":2}]]}]},{"type":"visit","address":"graph/send:0/copy","node":"copy","after":["graph/split"],"writes":[{"field":"notes","value":["copy 1"]}]},{"type":"visit","address":"graph/send:1/copy","node":"copy","after":["graph/split"],"writes":[{"field":"notes","value":["copy 2"]}]},{"type":"visit","address":"graph/sends:copy","node":"copy","after":["graph/send:0/copy","graph/send:1/copy"],"kind":"join"},{"type":"visit","address":"graph","node":"graph","after":["round:1/talk"],"writes":[{"field":"notes","value":["copy 1"]},{"field":"notes","value":["copy 2"]}]},{"type":"opened","address":"pay/AskHuman#0","node":"pay","kind":"AskHuman","request":{"question":"Pay?","reply":{"type":"boolean"},"key":"pay"},"why":"question"},{"type":"opened","address":"timeout:pay/Timeout#0","node":"pay","kind":"Timeout","request":{"seconds":10000000000.0},"why":"deadline","time":11798686135.147917},{"type":"ended","status":"paused","time":1798686135.1479547,"state":{"$":"cON7PBUIQTNF7ipb5rsWHwH_"},"pending":[{"id":"pay/AskHuman#0","kind":"question","address":"pay/AskHuman#0","due":11798686135.147917}],"wake_at":11798686135.147917,"forgotten":[]}]');
INSERT INTO flowcore_journal.batches VALUES (12884901888, '["BNEKklUYp6vk",{"type":"started","run_id":"in doubt","time":1798686135.155911,"flow":{"type":"sequence","parts":{"$":"RgIOinO79c5EEiViyMymRrJA"}},"state_type":"tests.promises.stored:Order","reducers":{"notes":"append","hits":"overwrite","counts":"merge","total":"custom","copy":"overwrite"},"input":{"notes":[],"hits":[],"counts":{},"total":"0","copy":0},"thread":"in doubt","patch":[],"meta":{"name":"in doubt"},"edition":2}]');
INSERT INTO flowcore_journal.batches VALUES (12884901890, '["_l08D41ipb1k",{"type":"outcome","address":"price/item=tea/Extract#0","node":"price","kind":"Extract","request":{"schema":{"type":"object","title":"Price","properties":{"amount":{"type":"string"}},"required":["amount"],"additionalProperties":false},"prompt":"tea"},"reply":{"amount":"1.50"},"time":1798686135.160962,"seconds":0.002134}]');
INSERT INTO flowcore_journal.batches VALUES (12884901892, '["XjbWA9Yc3w5Q",{"type":"outcome","address":"price/item=jam/Extract#0","node":"price","kind":"Extract","request":{"schema":{"type":"object","title":"Price","properties":{"amount":{"type":"string"}},"required":["amount"],"additionalProperties":false},"prompt":"jam"},"reply":{"amount":"1.50"},"time":1798686135.1609623,"seconds":0.005705}]');
INSERT INTO flowcore_journal.batches VALUES (12884901894, '["Ys11DV4yJ0Hg",{"type":"outcome","address":"find/arm:0.0/Search#0","node":"find","kind":"Search","request":{"query":"owls","k":2},"reply":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}],"time":1798686135.1609626,"seconds":0.009426}]');
INSERT INTO flowcore_journal.batches VALUES (12884901896, '["gmz5sGZ_Wbeo",{"type":"outcome","address":"round:0/talk/Chat#0","node":"talk","kind":"Chat","request":{"prompt":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"system":"Be brief."},"error":{"message":"busy","transient":true},"time":1798686135.1726446,"seconds":0.001606}]');
INSERT INTO flowcore_journal.batches VALUES (12884901898, '["vNN6iwTy_Mm9",{"type":"outcome","address":"round:0/attempt:2/talk/backoff:/Sleep#0","node":"talk","kind":"Sleep","request":{"seconds":0.0},"time":1798686135.1761086,"seconds":0.000904,"source":"machine"},{"type":"decision","address":"round:0/attempt:2/undo:talk","kind":"undo","value":{"visits":[],"effects":["round:0/talk/Chat#0","round:0/attempt:2/talk/backoff:/Sleep#0"],"kept":[]}}]');
INSERT INTO flowcore_journal.batches VALUES (12884901900, '["2HHQXyQf5laD",{"type":"outcome","address":"round:1/talk/Chat#0","node":"talk","kind":"Chat","request":{"prompt":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"system":"Be brief."},"reply":{"text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"tool_calls":[],"usage":{"input_tokens":9,"output_tokens":3},"finish_reason":"stop"},"time":1798686135.1783724,"seconds":0.00223,"usage":{"input_tokens":9,"output_tokens":3}}]');
INSERT INTO flowcore_journal.batches VALUES (4294967311, '["m2ilO03JZboZ",{"type":"resumed","time":1798686135.202499},{"type":"outcome","address":"pay/AskHuman#0","node":"pay","kind":"AskHuman","request":{"question":"Pay?","reply":{"type":"boolean"},"key":"pay"},"reply":true,"source":"answer"},{"type":"opened","address":"pay/Pay#0","node":"pay","kind":"Pay","request":{"amount":"3.00"},"why":"started","time":1798686135.2103994}]');
INSERT INTO flowcore_journal.batches VALUES (4294967313, '["c2V9gMnGsUPR",{"type":"visit","address":"pay","node":"pay","after":["graph"],"writes":[{"field":"notes","value":["paid 3.00"]}]},{"type":"ended","status":"done","time":1798686135.2153478,"state":{"$":"34zkPV5YSBDK0Xi_MmbuLFWv"},"forgotten":[]}]');
INSERT INTO flowcore_journal.batches VALUES (12884901903, '["Tj9YtVvkw6pz",{"type":"outcome","address":"pay/Pay#0","node":"pay","kind":"Pay","request":{"amount":"3.00"},"error":{"message":"TimeoutError","kind":"TimeoutError","transient":true,"in_doubt":true},"safe":false,"time":1798686135.235681,"seconds":0.00316}]');
INSERT INTO flowcore_journal.batches VALUES (17179869184, '["t0ONyobbRkX6",{"type":"started","run_id":"fork","time":1798686135.2474282,"flow":{"type":"sequence","parts":{"$":"RgIOinO79c5EEiViyMymRrJA"}},"state_type":"tests.promises.stored:Order","reducers":{"notes":"append","hits":"overwrite","counts":"merge","total":"custom","copy":"overwrite"},"input":{"notes":[],"hits":[],"counts":{},"total":"0","copy":0},"meta":{"name":"done"},"forked_from":"done","guarded":true,"fork_patch":{"at":"pay","by_name":false,"writes":[{"field":"total","value":"1"}]},"edition":2}]');
INSERT INTO flowcore_journal.batches VALUES (42949672961, '["_NEUFq6_UYGR",{"type":"outcome","address":"intent_classifier/Chat#0","node":"intent_classifier","kind":"Chat","request":{"prompt":"My invoice is wrong","system":"Say what the user wants.\n\nReply with only one of these: billing, repairs","temperature":0.0},"reply":{"text":"billing","tool_calls":[],"usage":{"input_tokens":9,"output_tokens":3},"finish_reason":"stop"},"time":1798686135.4140244,"seconds":6.9e-05,"usage":{"input_tokens":9,"output_tokens":3}},{"type":"visit","address":"intent_classifier","node":"intent_classifier","writes":[{"field":"route","value":"billing"}]},{"type":"ended","status":"done","time":1798686135.4143605,"state":{"messages":[{"role":"user","content":"My invoice is wrong","tool_calls":[],"tool_call_id":""}],"route":"billing"},"forgotten":[]}]');
INSERT INTO flowcore_journal.batches VALUES (17179869185, '["bnCPhJrg_pi2",{"type":"decision","address":"price/items:","kind":"items","value":{"items":["tea","jam"],"keys":["tea","jam"]}},{"type":"outcome","address":"find/Now#0","node":"find","kind":"Now","request":{},"reply":1798686134.9738235,"source":"fork"},{"type":"outcome","address":"find/Emit#0","node":"find","kind":"Emit","request":{"value":{"at":true}},"source":"machine"},{"type":"outcome","address":"price/item=tea/Extract#0","node":"price","kind":"Extract","request":{"schema":{"type":"object","title":"Price","properties":{"amount":{"type":"string"}},"required":["amount"],"additionalProperties":false},"prompt":"tea"},"reply":{"amount":"1.50"},"source":"fork"},{"type":"visit","address":"price/item=tea","node":"price","writes":[{"field":"total","value":"1.50"},{"field":"counts","value":{"$":"HGCeogkQPIBSKdRO9jjGayMf"}}],"values":{"total":"1.50"}},{"type":"outcome","address":"price/item=jam/Extract#0","node":"price","kind":"Extract","request":{"schema":{"type":"object","title":"Price","properties":{"amount":{"type":"string"}},"required":["amount"],"additionalProperties":false},"prompt":"jam"},"reply":{"amount":"1.50"},"source":"fork"},{"type":"visit","address":"price/item=jam","node":"price","writes":[{"field":"total","value":"1.50"},{"field":"counts","value":{"$":"EEoZTxhOtSCIGmYWU8etGxxA"}}],"values":{"total":"1.50"}},{"type":"visit","address":"price","node":"price","after":["price/item=tea","price/item=jam"],"values":{"total":"3.00"},"kind":"join"},{"type":"outcome","address":"find/arm:0.0/Search#0","node":"find","kind":"Search","request":{"query":"owls","k":2},"reply":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}],"source":"fork"},{"type":"decision","address":"find/winner:0","kind":"winner","value":0},{"type":"outcome","address":"find/arm:0.1/Sleep#0","node":"find","kind":"Sleep","request":{"seconds":60.0},"error":{"message":"The effect was cancelled.","kind":"cancelled"},"cancelled":true,"source":"machine"},{"type":"visit","address":"find","node":"find","writes":[{"field":"hits","value":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}]}]},{"type":"visit","address":"join:find","node":"parallel","after":["find","price"],"values":{"total":"3.00"},"kind":"join"},{"type":"outcome","address":"round:0/talk/Chat#0","node":"talk","kind":"Chat","request":{"prompt":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"system":"Be brief."},"reply":{"text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"tool_calls":[],"usage":{"input_tokens":9,"output_tokens":3},"finish_reason":"stop"},"source":"fork"},{"type":"visit","address":"round:0/talk","node":"talk","after":["join:find"],"writes":[{"field":"notes","value":[{"$":"JTOq8KflR4sauf_q74OQdnJV"}]}]},{"type":"decision","address":"round:0/until:talk","kind":"until","value":false},{"type":"outcome","address":"round:1/talk/Chat#0","node":"talk","kind":"Chat","request":{"prompt":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"system":"Be brief."},"reply":{"text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"tool_calls":[],"usage":{"input_tokens":9,"output_tokens":3},"finish_reason":"stop"},"source":"fork"},{"type":"visit","address":"round:1/talk","node":"talk","after":["round:0/talk"],"writes":[{"field":"notes","value":[{"$":"JTOq8KflR4sauf_q74OQdnJV"}]}]},{"type":"decision","address":"round:1/until:talk","kind":"until","value":true},{"type":"decision","address":"route:graph","kind":"route","value":["True"]},{"type":"visit","address":"graph/input:","node":"graph","after":["round:1/talk"],"writes":{"$+":[{"$":"u1DCs77RgDHvBoRdwDhMa1Ix"},{"field":"counts","value":{"$=":{"$+":[{"$":"l2FyM5sb9P9ax5QGipqIMlPR"},"jam37",37,"jam38",38,"jam39",39]}},"replace":true},{"field":"total","value":"3.00","replace":true},{"field":"copy","value":0}]},"kind":"input","reducers":{"notes":"append","hits":"overwrite","counts":"merge","total":"custom","copy":"overwrite"}},{"type":"visit","address":"graph/split","node":"split","after":["graph/input:"],"sends":[{"to":"copy","copies":[[{"field":"copy","value":1}],[{"field":"copy","value":2}]]}]},{"type":"visit","address":"graph/send:0/copy","node":"copy","after":["graph/split"],"writes":[{"field":"notes","value":["copy 1"]}]},{"type":"visit","address":"graph/send:1/copy","node":"copy","after":["graph/split"],"writes":[{"field":"notes","value":["copy 2"]}]},{"type":"visit","address":"graph/sends:copy","node":"copy","after":["graph/send:0/copy","graph/send:1/copy"],"kind":"join"},{"type":"visit","address":"graph","node":"graph","after":["round:1/talk"],"writes":[{"field":"notes","value":["copy 1"]},{"field":"notes","value":["copy 2"]}]},{"type":"visit","address":"pay#patch","node":"pay","after":["graph"],"writes":[{"field":"total","value":"1"}],"values":{"total":"4.00"},"kind":"patch"},{"type":"opened","address":"pay/AskHuman#0","node":"pay","kind":"AskHuman","request":{"question":"Pay?","reply":{"type":"boolean"},"key":"pay"},"why":"question"},{"type":"opened","address":"timeout:pay/Timeout#0","node":"pay","kind":"Timeout","request":{"seconds":10000000000.0},"why":"deadline","time":11798686135.258549},{"type":"ended","status":"paused","time":1798686135.2585845,"state":{"$":"uDUjVGq6YJ8Dh2f21XuUqWE0"},"pending":[{"id":"pay/AskHuman#0","kind":"question","address":"pay/AskHuman#0","due":11798686135.258549}],"wake_at":11798686135.258549}]');
INSERT INTO flowcore_journal.batches VALUES (21474836480, '["U5LonaqGa4-5",{"type":"started","run_id":"approval","time":1798686135.2771695,"flow":{"type":"group","name":"agent","id":"","body":{"$":"46zFKMKzRCTJ41YRhpNveUNP"}},"state_type":"tests.promises.built_ins:Talk","reducers":{"messages":"append","route":"overwrite"},"input":{"messages":[{"role":"user","content":"refund","tool_calls":[],"tool_call_id":""}],"route":""},"thread":"approval","patch":[{"field":"messages","value":[{"role":"user","content":"refund","tool_calls":[],"tool_call_id":""}]}],"edition":2}]');
INSERT INTO flowcore_journal.batches VALUES (25769803777, '["Qu3UQeiszj5u",{"type":"outcome","address":"round:0/llm_call/Chat#0","node":"llm_call","kind":"Chat","request":{"prompt":[{"role":"user","content":"purge"}],"system":"Be brief.","tools":{"$":"dE26DeDc5VFQlIIhI7R0Vejl"}},"reply":{"text":"","tool_calls":[{"id":"","name":"purge","arguments":{}}],"usage":{"input_tokens":20,"output_tokens":5},"finish_reason":"tool_calls"},"time":1798686135.3044765,"seconds":7.5e-05,"usage":{"input_tokens":20,"output_tokens":5}},{"type":"visit","address":"round:0/llm_call","node":"llm_call","writes":[{"field":"messages","value":[{"role":"assistant","content":"","tool_calls":[{"id":"call_1","name":"purge","arguments":{}}],"tool_call_id":""}]}]},{"type":"opened","address":"round:0/tool_dispatch/arm:0.0/AskHuman#0","node":"tool_dispatch","kind":"AskHuman","request":{"question":"Run purge with {\"folder\": \"everything\"}?","reply":{"type":"boolean"}},"why":"question","call":{"id":"call_1","name":"purge","arguments":{"folder":"everything"}}},{"type":"ended","status":"paused","time":1798686135.3052967,"state":{"$":"Pf2qqLRY4agsyN20uxau0ge1"},"pending":[{"id":"round:0/tool_dispatch/arm:0.0/AskHuman#0","kind":"question","address":"round:0/tool_dispatch/arm:0.0/AskHuman#0","call":{"id":"call_1","name":"purge","arguments":{"folder":"everything"}}}],"forgotten":[]}]');
INSERT INTO flowcore_journal.batches VALUES (30064771072, '["rG4zxcJ490kH",{"type":"started","run_id":"cut off","time":1798686135.3124092,"flow":{"type":"group","name":"agent","id":"","body":{"$":"46zFKMKzRCTJ41YRhpNveUNP"}},"state_type":"tests.promises.built_ins:Talk","reducers":{"messages":"append","route":"overwrite"},"input":{"messages":[{"role":"user","content":"purge and be cut off","tool_calls":[],"tool_call_id":""}],"route":""},"thread":"cut off","patch":[{"field":"messages","value":[{"role":"user","content":"purge and be cut off","tool_calls":[],"tool_call_id":""}]}],"edition":2}]');
INSERT INTO flowcore_journal.batches VALUES (34359738369, '["UqurkJmdCn0K",{"type":"outcome","address":"retrieve/Search#0","node":"retrieve","kind":"Search","request":{"query":"How long is the warranty?","k":3},"reply":{"$":"6bdt63Jb0zene7dUfcQOmKWp"},"time":1798686135.3383882,"seconds":4.4e-05},{"type":"visit","address":"retrieve","node":"retrieve","writes":[{"field":"hits","value":{"$":"6bdt63Jb0zene7dUfcQOmKWp"}}]}]');
INSERT INTO flowcore_journal.batches VALUES (34359738371, '["1Aoa9lgNVmC8",{"type":"visit","address":"answer","node":"answer","after":["retrieve"],"writes":[{"field":"answer","value":"Three years [1]."},{"field":"sources","value":["acme/kettle.pdf: page 2"]},{"field":"cut_short","value":false}]},{"type":"ended","status":"done","time":1798686135.3446515,"state":{"$":"VMQwgPqtsHhUfNN78s8r3zM3"},"forgotten":[]}]');
INSERT INTO flowcore_journal.batches VALUES (38654705664, '["ruI_KOxqyml6",{"type":"started","run_id":"rag_chat","time":1798686135.357138,"flow":{"type":"group","name":"rag_chat","id":"","body":{"type":"graph","nodes":{"$":"tD27gVFafEadk_mwWwj5jhh0"},"edges":{"$+":[{"$":"LfS31CD6SRAIMG8F8a3mRIPQ"},["suggest","__end__","edge"]]},"labels":[]}},"state_type":"flowcore.nodes.rag_chat.state:RagChat","reducers":{"$":"Wyrv6gZ6FfOAqfLV6nKNi2VC"},"input":{"$":"yepaZaDk76APdls5cWjK_xcV"},"thread":"rag_chat","patch":[{"field":"messages","value":[{"role":"user","content":"How long is the warranty?","tool_calls":[],"tool_call_id":""}]}],"edition":2}]');
INSERT INTO flowcore_journal.batches VALUES (38654705666, '["W60jqlyiczup",{"type":"outcome","address":"detect_intent/Extract#0","node":"detect_intent","kind":"Extract","request":{"$":"r2BtYHEAEND68jvZi95KLGNg"},"reply":{"message":"How long is the warranty?","search":[],"kind":"question","new_topic":false,"language":"","concepts":[],"confidence":1.0},"time":1798686135.3661418,"seconds":0.00364}]');
INSERT INTO flowcore_journal.batches VALUES (38654705668, '["ZtibJYC8Qant",{"type":"outcome","address":"retrieve/arm:0.0/arm:0.0/Search#0","node":"retrieve","kind":"Search","request":{"query":"How long is the warranty?","k":30},"reply":{"$":"6bdt63Jb0zene7dUfcQOmKWp"},"time":1798686135.375987,"seconds":0.002815}]');
INSERT INTO flowcore_journal.batches VALUES (38654705670, '["93GDj-qa03gD",{"type":"outcome","address":"retrieve/arm:0.0/arm:0.2/Search#0","node":"retrieve","kind":"Search","request":{"query":"How long is the warranty?","k":10,"where":{"source_type":"video"}},"reply":{"$":"6bdt63Jb0zene7dUfcQOmKWp"},"time":1798686135.375988,"seconds":0.008584}]');
INSERT INTO flowcore_journal.batches VALUES (38654705672, '["GqnmbIF2ODuU",{"type":"outcome","address":"retrieve/arm:0.0/arm:0.4/Search#0","node":"retrieve","kind":"Search","request":{"query":"How long is the warranty?","where":{"source_type":"knowledge"}},"reply":{"$":"6bdt63Jb0zene7dUfcQOmKWp"},"time":1798686135.3759885,"seconds":0.012648}]');
INSERT INTO flowcore_journal.batches VALUES (38654705674, '["hJrePsHpi1gH",{"type":"outcome","address":"generate/Chat#0","node":"generate","kind":"Chat","request":{"$":"sUGchzgD-LsBnRZhLQcnbovx"},"reply":{"text":"Three years [1].","tool_calls":[],"usage":{"input_tokens":9,"output_tokens":3},"finish_reason":"stop"},"time":1798686135.3911443,"seconds":0.00309,"usage":{"input_tokens":9,"output_tokens":3}}]');
INSERT INTO flowcore_journal.batches VALUES (38654705676, '["WOEBh9EAaweA",{"type":"outcome","address":"suggest/Extract#0","node":"suggest","kind":"Extract","request":{"$":"ZwrdEgOf7yQS46hEXysbKQH3"},"reply":{"questions":["Which vinegar?"]},"time":1798686135.3977125,"seconds":0.002046}]');
INSERT INTO flowcore_journal.batches VALUES (21474836481, '["ep6z_57SXbQn",{"type":"outcome","address":"round:0/llm_call/Chat#0","node":"llm_call","kind":"Chat","request":{"prompt":[{"role":"user","content":"refund"}],"system":"Be brief.","tools":{"$":"dE26DeDc5VFQlIIhI7R0Vejl"}},"reply":{"text":"","tool_calls":[{"id":"","name":"refund","arguments":{"order":7}}],"usage":{"input_tokens":20,"output_tokens":5},"finish_reason":"tool_calls"},"time":1798686135.2844954,"seconds":0.000107,"usage":{"input_tokens":20,"output_tokens":5}},{"type":"visit","address":"round:0/llm_call","node":"llm_call","writes":[{"field":"messages","value":[{"role":"assistant","content":"","tool_calls":[{"id":"call_1","name":"refund","arguments":{"order":7}}],"tool_call_id":""}]}]},{"type":"opened","address":"round:0/tool_dispatch/arm:0.0/AskHuman#0","node":"tool_dispatch","kind":"AskHuman","request":{"question":"Run refund with {\"cents\": 500, \"order\": 7}?","reply":{"type":"boolean"}},"why":"question","call":{"id":"call_1","name":"refund","arguments":{"cents":500,"order":7}}},{"type":"ended","status":"paused","time":1798686135.2861197,"state":{"$":"KrNKRdhBUMtKxNslXnk-owyV"},"pending":[{"id":"round:0/tool_dispatch/arm:0.0/AskHuman#0","kind":"question","address":"round:0/tool_dispatch/arm:0.0/AskHuman#0","call":{"id":"call_1","name":"refund","arguments":{"cents":500,"order":7}}}],"forgotten":[]}]');
INSERT INTO flowcore_journal.batches VALUES (25769803776, '["pygGWw_c0Tby",{"type":"started","run_id":"gated","time":1798686135.3008292,"flow":{"type":"group","name":"agent","id":"","body":{"$":"46zFKMKzRCTJ41YRhpNveUNP"}},"state_type":"tests.promises.built_ins:Talk","reducers":{"messages":"append","route":"overwrite"},"input":{"messages":[{"role":"user","content":"purge","tool_calls":[],"tool_call_id":""}],"route":""},"thread":"gated","patch":[{"field":"messages","value":[{"role":"user","content":"purge","tool_calls":[],"tool_call_id":""}]}],"edition":2}]');
INSERT INTO flowcore_journal.batches VALUES (30064771073, '["ln-cM7GyXYgD",{"type":"outcome","address":"round:0/llm_call/Chat#0","node":"llm_call","kind":"Chat","request":{"prompt":[{"role":"user","content":"purge and be cut off"}],"system":"Be brief.","tools":{"$":"dE26DeDc5VFQlIIhI7R0Vejl"}},"reply":{"text":"","tool_calls":[{"id":"","name":"purge","arguments":{}}],"usage":{"input_tokens":20,"output_tokens":5},"finish_reason":"length"},"time":1798686135.317705,"seconds":9.1e-05,"usage":{"input_tokens":20,"output_tokens":5}},{"type":"raised","address":"round:0/llm_call","error":{"message":"The model ran out of tokens before it finished the tool call. Ask for less, or use another model.","kind":"truncated","node":"round:0/llm_call"},"trace":{"$+":[{"$":"a8myoBxl-_U5XDzgBWK_kcDW"},"flowcore/steps/replies.py:11 in whole_text"]}},{"type":"ended","status":"failed","time":1798686135.3181355,"state":{"messages":[{"role":"user","content":"purge and be cut off","tool_calls":[],"tool_call_id":""}],"route":""},"error":{"message":"The model ran out of tokens before it finished the tool call. Ask for less, or use another model.","kind":"truncated","node":"round:0/llm_call"},"forgotten":[]}]');
INSERT INTO flowcore_journal.batches VALUES (34359738368, '["QulG_cD5EwA8",{"type":"started","run_id":"ask","time":1798686135.332517,"flow":{"$":"_5UbKMjRx3JOnUPtImSQF5er"},"state_type":"flowcore.nodes.ask:Question","reducers":{"question":"overwrite","k":"overwrite","hits":"overwrite","answer":"overwrite","sources":"overwrite","cut_short":"overwrite","where":"overwrite","numbered":"overwrite"},"input":{"question":"How long is the warranty?","k":3,"hits":[],"answer":"","sources":[],"cut_short":false,"where":null,"numbered":false},"thread":"ask","edition":2}]');
INSERT INTO flowcore_journal.batches VALUES (34359738370, '["ja0ocElQF_Lv",{"type":"outcome","address":"answer/Chat#0","node":"answer","kind":"Chat","request":{"$":"W59KAET13iDyC5nfQ6zWA91C"},"reply":{"text":"Three years [1].","tool_calls":[],"usage":{"input_tokens":9,"output_tokens":3},"finish_reason":"stop"},"time":1798686135.3386838,"seconds":0.002975,"usage":{"input_tokens":9,"output_tokens":3}}]');
INSERT INTO flowcore_journal.batches VALUES (38654705665, '["IcyhMErNMytB",{"type":"visit","address":"extract_query","node":"extract_query","writes":{"$+":[{"$":"kK-99y-TElN46H07zSGXN9ah"},{"field":"failed_sources","value":{}},{"field":"answer","value":""},{"field":"citations","value":[]},{"field":"search_suggestions","value":[]},{"field":"warnings","value":[]}]}}]');
INSERT INTO flowcore_journal.batches VALUES (38654705667, '["d_n3SB0nEJwC",{"type":"visit","address":"detect_intent","node":"detect_intent","after":["extract_query"],"writes":{"$+":[{"$":"MyCiDLArHQCzkJZYunosetqQ"},{"field":"retrieval_queries","value":["How long is the warranty?"]},{"field":"taxonomy_concepts","value":[]},{"field":"taxonomy_categories","value":[]}]}},{"type":"decision","address":"route:detect_intent","kind":"route","value":["retrieve"]}]');
INSERT INTO flowcore_journal.batches VALUES (38654705669, '["K6Uaxz7y5RLo",{"type":"outcome","address":"retrieve/arm:0.0/arm:0.1/Search#0","node":"retrieve","kind":"Search","request":{"query":"How long is the warranty?","k":10,"where":{"source_type":"book"}},"reply":{"$":"6bdt63Jb0zene7dUfcQOmKWp"},"time":1798686135.3759878,"seconds":0.005746}]');
INSERT INTO flowcore_journal.batches VALUES (38654705671, '["XwqOMUjqNvYW",{"type":"outcome","address":"retrieve/arm:0.0/arm:0.3/Search#0","node":"retrieve","kind":"Search","request":{"query":"How long is the warranty?","k":10,"where":{"source_type":"qa"}},"reply":{"$":"6bdt63Jb0zene7dUfcQOmKWp"},"time":1798686135.3759882,"seconds":0.010744}]');
INSERT INTO flowcore_journal.batches VALUES (38654705673, '["HRtqszHvWgGf",{"type":"visit","address":"retrieve","node":"retrieve","after":["detect_intent"],"writes":[{"field":"searched","value":true},{"field":"retrieved_docs","value":{"$":"OydaEfUlS-JKHTQN5iQCwkGI"}},{"field":"graph_facts","value":[]},{"field":"failed_sources","value":{}}]}]');
INSERT INTO flowcore_journal.batches VALUES (38654705675, '["yAx8i5YRti7A",{"type":"visit","address":"generate","node":"generate","after":["retrieve"],"writes":[{"field":"messages","value":[{"role":"assistant","content":"Three years [1].","tool_calls":[],"tool_call_id":""}]},{"field":"answer","value":"Three years [1]."},{"$":"Edc_JgtCC41v6LDBadJ-OQYT"}]}]');
INSERT INTO flowcore_journal.batches VALUES (38654705677, '["z97VlJKpdbm5",{"type":"visit","address":"suggest","node":"suggest","after":["generate"],"writes":[{"field":"search_suggestions","value":["Which vinegar?"]}]},{"type":"ended","status":"done","time":1798686135.4024866,"state":{"$":"xJ3-i284LdoYwF9ZU5aHIPWx"},"forgotten":[]}]');
INSERT INTO flowcore_journal.batches VALUES (42949672960, '["HEWTp0NGZpFV",{"type":"started","run_id":"intent_classifier","time":1798686135.4114063,"flow":{"type":"node","name":"intent_classifier","id":"intent_classifier"},"state_type":"tests.promises.built_ins:Talk","reducers":{"messages":"append","route":"overwrite"},"input":{"messages":[{"role":"user","content":"My invoice is wrong","tool_calls":[],"tool_call_id":""}],"route":""},"thread":"intent_classifier","patch":[{"field":"messages","value":[{"role":"user","content":"My invoice is wrong","tool_calls":[],"tool_call_id":""}]}],"edition":2}]');


--
-- Data for Name: blobs; Type: TABLE DATA; Schema: flowcore_journal; Owner: -
--

INSERT INTO flowcore_journal.blobs VALUES ('0uWhsGVL6WaYkP3xdGoNf-WF', 1, '{"type":"graph","nodes":{"copy":{"type":"node","name":"copy","id":"copy"},"split":{"type":"node","name":"split","id":"split"}},"edges":[["__start__","split","edge"],["split","copy","goto"]],"labels":[]}');
INSERT INTO flowcore_journal.blobs VALUES ('UfmOMuC7Trp-uQX3XramMe2t', 1, '[{"type":"parallel","parts":[{"type":"node","name":"find","id":"find"},{"type":"each","name":"price","id":"price"}]},{"type":"loop","until":"","body":{"type":"retry","attempts":3,"body":{"type":"node","name":"talk","id":"talk"}}}]');
INSERT INTO flowcore_journal.blobs VALUES ('RgIOinO79c5EEiViyMymRrJA', 4, '{"$+":[{"$":"UfmOMuC7Trp-uQX3XramMe2t"},{"type":"branch","name":"branch","id":"route:graph","cases":{"True":{"type":"subflow","name":"graph","id":"graph","body":{"$":"0uWhsGVL6WaYkP3xdGoNf-WF"}}},"default":null},{"type":"timeout","seconds":"10000000000.0","body":{"type":"node","name":"pay","id":"pay"}}]}');
INSERT INTO flowcore_journal.blobs VALUES ('EEoZTxhOtSCIGmYWU8etGxxA', 4, '{"jam0":0,"jam1":1,"jam2":2,"jam3":3,"jam4":4,"jam5":5,"jam6":6,"jam7":7,"jam8":8,"jam9":9,"jam10":10,"jam11":11,"jam12":12,"jam13":13,"jam14":14,"jam15":15,"jam16":16,"jam17":17,"jam18":18,"jam19":19,"jam20":20,"jam21":21,"jam22":22,"jam23":23,"jam24":24,"jam25":25,"jam26":26,"jam27":27,"jam28":28,"jam29":29,"jam30":30,"jam31":31,"jam32":32,"jam33":33,"jam34":34,"jam35":35,"jam36":36,"jam37":37,"jam38":38,"jam39":39}');
INSERT INTO flowcore_journal.blobs VALUES ('HGCeogkQPIBSKdRO9jjGayMf', 4, '{"tea0":0,"tea1":1,"tea2":2,"tea3":3,"tea4":4,"tea5":5,"tea6":6,"tea7":7,"tea8":8,"tea9":9,"tea10":10,"tea11":11,"tea12":12,"tea13":13,"tea14":14,"tea15":15,"tea16":16,"tea17":17,"tea18":18,"tea19":19,"tea20":20,"tea21":21,"tea22":22,"tea23":23,"tea24":24,"tea25":25,"tea26":26,"tea27":27,"tea28":28,"tea29":29,"tea30":30,"tea31":31,"tea32":32,"tea33":33,"tea34":34,"tea35":35,"tea36":36,"tea37":37,"tea38":38,"tea39":39}');
INSERT INTO flowcore_journal.blobs VALUES ('JTOq8KflR4sauf_q74OQdnJV', 47, '"Owls hunt at night, and hear their prey beneath the snow. Owls hunt at night, and hear their prey beneath the snow. Owls hunt at night, and hear their prey beneath the snow. Owls hunt at night, and hear their prey beneath the snow. Owls hunt at night, and hear their prey beneath the snow. Owls hunt at night, and hear their prey beneath the snow. Owls hunt at night, and hear their prey beneath the snow. Owls hunt at night, and hear their prey beneath the snow. "');
INSERT INTO flowcore_journal.blobs VALUES ('uDUjVGq6YJ8Dh2f21XuUqWE0', 1, '{"notes":[{"$":"JTOq8KflR4sauf_q74OQdnJV"},{"$":"JTOq8KflR4sauf_q74OQdnJV"},"copy 1","copy 2"],"hits":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}],"counts":{"$=":{"$+":[{"$":"l2FyM5sb9P9ax5QGipqIMlPR"},"jam37",37,"jam38",38,"jam39",39]}},"total":"4.00","copy":0}');
INSERT INTO flowcore_journal.blobs VALUES ('7BT5Qg3jK3ttPtxsuMePtGAS', 1, '{"$+":[{"$":"P7W4Jdemn-y0HGqXJhcm4ErZ"},"tea20",20,"tea21",21,"tea22",22,"tea23",23,"tea24",24,"tea25",25,"tea26",26,"tea27",27,"tea28",28,"tea29",29,"tea30",30,"tea31",31,"tea32",32,"tea33",33,"tea34",34,"tea35",35,"tea36",36,"tea37",37,"tea38"]}');
INSERT INTO flowcore_journal.blobs VALUES ('P7W4Jdemn-y0HGqXJhcm4ErZ', 1, '["tea0",0,"tea1",1,"tea2",2,"tea3",3,"tea4",4,"tea5",5,"tea6",6,"tea7",7,"tea8",8,"tea9",9,"tea10",10,"tea11",11,"tea12",12,"tea13",13,"tea14",14,"tea15",15,"tea16",16,"tea17",17,"tea18",18,"tea19",19]');
INSERT INTO flowcore_journal.blobs VALUES ('gt1o2dlLomnTl9LW0lUdCT5i', 1, '{"$+":[{"$":"7BT5Qg3jK3ttPtxsuMePtGAS"},38,"tea39",39,"jam0",0,"jam1",1,"jam2",2,"jam3",3,"jam4",4,"jam5",5,"jam6",6,"jam7",7,"jam8",8,"jam9",9,"jam10",10,"jam11",11,"jam12",12,"jam13",13,"jam14",14,"jam15",15,"jam16",16,"jam17",17,"jam18"]}');
INSERT INTO flowcore_journal.blobs VALUES ('cON7PBUIQTNF7ipb5rsWHwH_', 4, '{"notes":[{"$":"JTOq8KflR4sauf_q74OQdnJV"},{"$":"JTOq8KflR4sauf_q74OQdnJV"},"copy 1","copy 2"],"hits":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}],"counts":{"$=":{"$+":[{"$":"l2FyM5sb9P9ax5QGipqIMlPR"},"jam37",37,"jam38",38,"jam39",39]}},"total":"3.00","copy":0}');
INSERT INTO flowcore_journal.blobs VALUES ('Pf2qqLRY4agsyN20uxau0ge1', 1, '{"messages":[{"role":"user","content":"purge","tool_calls":[],"tool_call_id":""},{"role":"assistant","content":"","tool_calls":[{"id":"call_1","name":"purge","arguments":{}}],"tool_call_id":""}],"route":""}');
INSERT INTO flowcore_journal.blobs VALUES ('46zFKMKzRCTJ41YRhpNveUNP', 3, '{"type":"loop","until":"answered","body":{"type":"sequence","parts":[{"type":"retry","attempts":3,"body":{"type":"node","name":"llm_call","id":"llm_call"}},{"type":"node","name":"tool_dispatch","id":"tool_dispatch"}]}}');
INSERT INTO flowcore_journal.blobs VALUES ('34zkPV5YSBDK0Xi_MmbuLFWv', 1, '{"notes":[{"$":"JTOq8KflR4sauf_q74OQdnJV"},{"$":"JTOq8KflR4sauf_q74OQdnJV"},"copy 1","copy 2","paid 3.00"],"hits":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}],"counts":{"$=":{"$+":[{"$":"l2FyM5sb9P9ax5QGipqIMlPR"},"jam37",37,"jam38",38,"jam39",39]}},"total":"3.00","copy":0}');
INSERT INTO flowcore_journal.blobs VALUES ('l2FyM5sb9P9ax5QGipqIMlPR', 7, '{"$+":[{"$":"gt1o2dlLomnTl9LW0lUdCT5i"},18,"jam19",19,"jam20",20,"jam21",21,"jam22",22,"jam23",23,"jam24",24,"jam25",25,"jam26",26,"jam27",27,"jam28",28,"jam29",29,"jam30",30,"jam31",31,"jam32",32,"jam33",33,"jam34",34,"jam35",35,"jam36",36]}');
INSERT INTO flowcore_journal.blobs VALUES ('u1DCs77RgDHvBoRdwDhMa1Ix', 4, '[{"field":"notes","value":[{"$":"JTOq8KflR4sauf_q74OQdnJV"},{"$":"JTOq8KflR4sauf_q74OQdnJV"}],"replace":true},{"field":"hits","value":[{"id":"1","text":{"$":"JTOq8KflR4sauf_q74OQdnJV"},"score":0.0,"title":"","url":"","source_type":"","metadata":{}}]}]');
INSERT INTO flowcore_journal.blobs VALUES ('KrNKRdhBUMtKxNslXnk-owyV', 1, '{"messages":[{"role":"user","content":"refund","tool_calls":[],"tool_call_id":""},{"role":"assistant","content":"","tool_calls":[{"id":"call_1","name":"refund","arguments":{"order":7}}],"tool_call_id":""}],"route":""}');
INSERT INTO flowcore_journal.blobs VALUES ('mWnZ5hWw9Bmj-ROKLAUnsFiR', 1, '{"type":"object","properties":{"order":{"type":"integer","description":"The order''s number."},"cents":{"type":"integer","description":"How much.","default":500}},"required":["order"],"additionalProperties":false}');
INSERT INTO flowcore_journal.blobs VALUES ('a8myoBxl-_U5XDzgBWK_kcDW', 1, '["flowcore/nodes/turns.py:55 in llm_call","flowcore/steps/agents.py:56 in turn","flowcore/steps/calling.py:97 in llm_call","flowcore/steps/calling.py:103 in checked","flowcore/steps/calling.py:110 in check_whole"]');
INSERT INTO flowcore_journal.blobs VALUES ('dE26DeDc5VFQlIIhI7R0Vejl', 3, '[{"name":"refund","description":"Pay an order back.\n\nReturns:\n    What was done.\n\nOnly for orders of this year.","parameters":{"$":"mWnZ5hWw9Bmj-ROKLAUnsFiR"}},{"name":"purge","description":"Delete a folder''s records.","parameters":{"type":"object","properties":{"folder":{"type":"string","default":"everything"}},"required":[],"additionalProperties":false}}]');
INSERT INTO flowcore_journal.blobs VALUES ('_5UbKMjRx3JOnUPtImSQF5er', 1, '{"type":"group","name":"ask","id":"","body":{"type":"sequence","parts":[{"type":"retry","attempts":3,"body":{"type":"node","name":"retrieve","id":"retrieve"}},{"type":"retry","attempts":4,"body":{"type":"node","name":"answer","id":"answer"}}]}}');
INSERT INTO flowcore_journal.blobs VALUES ('W59KAET13iDyC5nfQ6zWA91C', 1, '{"prompt":"[Kettle]\nThe warranty lasts three years.\n\n[Kettle]\nDescale it with vinegar.\n\nQuestion: How long is the warranty?","system":"Answer the question from the passages, in a sentence or two. If they do not hold the answer, say so.","temperature":0.0}');
INSERT INTO flowcore_journal.blobs VALUES ('kK-99y-TElN46H07zSGXN9ah', 1, '{"$+":[{"$":"v8uFdjCG3XxagAD34kWOjK2L"},{"field":"retrieval_queries","value":[]},{"field":"taxonomy_concepts","value":[]},{"field":"taxonomy_categories","value":[]},{"field":"searched","value":false},{"field":"retrieved_docs","value":[]},{"field":"graph_facts","value":[]}]}');
INSERT INTO flowcore_journal.blobs VALUES ('v8uFdjCG3XxagAD34kWOjK2L', 1, '[{"field":"user_query","value":"How long is the warranty?"},{"field":"intent","value":null},{"field":"confidence","value":0.0},{"field":"intent_text","value":""},{"field":"user_language","value":""},{"field":"ignore_history","value":false}]');
INSERT INTO flowcore_journal.blobs VALUES ('MyCiDLArHQCzkJZYunosetqQ', 1, '[{"field":"intent","value":"rag_search"},{"field":"confidence","value":1.0},{"field":"intent_text","value":"How long is the warranty?"},{"field":"user_language","value":"en"},{"field":"ignore_history","value":false}]');
INSERT INTO flowcore_journal.blobs VALUES ('VMQwgPqtsHhUfNN78s8r3zM3', 1, '{"question":"How long is the warranty?","k":3,"hits":{"$":"6bdt63Jb0zene7dUfcQOmKWp"},"answer":"Three years [1].","sources":["acme/kettle.pdf: page 2"],"cut_short":false,"where":null,"numbered":false}');
INSERT INTO flowcore_journal.blobs VALUES ('LfS31CD6SRAIMG8F8a3mRIPQ', 1, '[["__start__","extract_query","edge"],["extract_query","detect_intent","edge"],["detect_intent","retrieve","route"],["detect_intent","generate","route"],["retrieve","generate","edge"],["generate","suggest","edge"]]');
INSERT INTO flowcore_journal.blobs VALUES ('Wyrv6gZ6FfOAqfLV6nKNi2VC', 1, '{"user_query":"overwrite","intent":"overwrite","confidence":"overwrite","intent_text":"overwrite","user_language":"overwrite","ignore_history":"overwrite","retrieval_queries":"overwrite","taxonomy_concepts":"overwrite","taxonomy_categories":"overwrite","searched":"overwrite","retrieved_docs":"overwrite","graph_facts":"overwrite","failed_sources":"overwrite","answer":"overwrite","citations":"overwrite","search_suggestions":"overwrite","warnings":"overwrite","messages":"append","enable_rag":"overwrite","enable_web_search":"overwrite","enable_suggestions":"overwrite","web_allowed_domains":"overwrite","max_web_results":"overwrite","citations_allowed_types":"overwrite","identity":"overwrite","style_prompt":"overwrite","default_language":"overwrite","taxonomy":"overwrite","retrieval":"overwrite","prompt_size":"overwrite","intent_prompt":"overwrite","answer_prompt":"overwrite","no_results_prompt":"overwrite","suggestion_prompt":"overwrite"}');
INSERT INTO flowcore_journal.blobs VALUES ('tD27gVFafEadk_mwWwj5jhh0', 1, '{"extract_query":{"type":"node","name":"extract_query","id":"extract_query"},"detect_intent":{"type":"retry","attempts":4,"body":{"type":"node","name":"detect_intent","id":"detect_intent"}},"retrieve":{"type":"retry","attempts":3,"body":{"type":"node","name":"retrieve","id":"retrieve"}},"generate":{"type":"retry","attempts":4,"body":{"type":"node","name":"generate","id":"generate"}},"suggest":{"type":"recover","name":"no_suggestions","id":"no_suggestions","body":{"type":"retry","attempts":2,"body":{"type":"node","name":"suggest","id":"suggest"}}}}');
INSERT INTO flowcore_journal.blobs VALUES ('yepaZaDk76APdls5cWjK_xcV', 1, '{"user_query":"","intent":null,"confidence":0.0,"intent_text":"","user_language":"","ignore_history":false,"retrieval_queries":[],"taxonomy_concepts":[],"taxonomy_categories":[],"searched":false,"retrieved_docs":[],"graph_facts":[],"failed_sources":{},"answer":"","citations":[],"search_suggestions":[],"warnings":[],"messages":[{"role":"user","content":"How long is the warranty?","tool_calls":[],"tool_call_id":""}],"enable_rag":true,"enable_web_search":true,"enable_suggestions":true,"web_allowed_domains":[],"max_web_results":10,"citations_allowed_types":null,"identity":"You are an assistant that answers questions from the user''s documents.","style_prompt":"","default_language":"en","taxonomy":[],"retrieval":{"sources":[],"web_source":"web","where":{},"general":false,"max_by_type":{},"mmr":0.65,"filter_by_taxonomy":false,"relations":[]},"prompt_size":{"passages":3,"passage_chars":800,"facts":8,"messages":2,"message_chars":400,"answer_tokens":300,"extract_tokens":256,"numbered":false},"intent_prompt":"","answer_prompt":"","no_results_prompt":"","suggestion_prompt":""}');
INSERT INTO flowcore_journal.blobs VALUES ('1vyRdLBz2U0isA_gkV9LGW5f', 1, '"Read the last message. message: it, reworded to stand alone, in 25 words at most. search: keywords to look it up, or none. kind: question (about any subject), web (asks to search the web), translate, who are you, chat (greeting, thanks, or asks to shorten or rewrite). Where they apply, add new_topic, language (if not English), concepts (things named) and confidence (if below 1)."');
INSERT INTO flowcore_journal.blobs VALUES ('6IQSwVNcVol0pTllvvdkW2n9', 1, '{"$+":[{"$":"OFZLlJU9QRfwGdBLX6vhomVz"},{"role":"user","content":"User: What is a comet?\nAssistant: A ball of ice.\nLast message: ¿Cuánto cuesta el curso?"},{"role":"assistant","content":"{\"message\": \"¿Cuánto cuesta el curso?\", \"search\": [\"precio curso\"], \"kind\": \"question\", \"new_topic\": true, \"language\": \"es\"}"}]}');
INSERT INTO flowcore_journal.blobs VALUES ('8os-T0Kj1hMTBNOGrSc3U2DS', 1, '{"$+":[{"$":"6IQSwVNcVol0pTllvvdkW2n9"},{"role":"user","content":"Last message: What is your name?"},{"role":"assistant","content":"{\"message\": \"What is your name?\", \"search\": [], \"kind\": \"who are you\"}"},{"role":"user","content":"User: Who built the Oslo bridge?\nAssistant: Eva Lund built it.\nLast message: Say that in French"}]}');
INSERT INTO flowcore_journal.blobs VALUES ('OFZLlJU9QRfwGdBLX6vhomVz', 1, '{"$+":[{"$":"pVZcSipYKF0YMfG6aOjlWp03"},{"role":"user","content":"User: What is a comet?\nAssistant: A ball of ice.\nLast message: Great, thank you!"},{"role":"assistant","content":"{\"message\": \"Great, thank you!\", \"search\": [], \"kind\": \"chat\"}"}]}');
INSERT INTO flowcore_journal.blobs VALUES ('OHhAkXL20WLabNXABJjMlTUr', 1, '{"$+":[{"$":"8os-T0Kj1hMTBNOGrSc3U2DS"},{"role":"assistant","content":"{\"message\": \"Say that in French\", \"search\": [], \"kind\": \"translate\"}"},{"role":"user","content":"User: What is a comet?\nAssistant: A ball of ice.\nLast message: Summarize the tax rules"}]}');
INSERT INTO flowcore_journal.blobs VALUES ('ZKnmTxMObnaojcLJoZ9YDBi5', 1, '{"message":{"type":"string","maxLength":300},"search":{"type":"array","items":{"type":"string","maxLength":100},"maxItems":2},"kind":{"type":"string","enum":["question","web","translate","who are you","chat"]},"new_topic":{"type":"boolean","default":false},"language":{"type":"string","maxLength":12,"default":""},"concepts":{"type":"array","items":{"type":"string","maxLength":40},"maxItems":5},"confidence":{"type":"number","default":1.0}}');
INSERT INTO flowcore_journal.blobs VALUES ('ZiYpKM0yO8HZWdGzFAuVpkXL', 1, '{"$+":[{"$":"OHhAkXL20WLabNXABJjMlTUr"},{"role":"assistant","content":"{\"message\": \"Summarize the tax rules\", \"search\": [\"tax rules\"], \"kind\": \"question\", \"new_topic\": true}"},{"role":"user","content":"Last message: How long is the warranty?"}]}');
INSERT INTO flowcore_journal.blobs VALUES ('pVZcSipYKF0YMfG6aOjlWp03', 1, '[{"role":"user","content":"User: Who built the Oslo bridge?\nAssistant: Eva Lund built it.\nLast message: When did it open?"},{"role":"assistant","content":"{\"message\": \"When did the Oslo bridge open?\", \"search\": [\"Oslo bridge opening\"], \"kind\": \"question\", \"concepts\": [\"Oslo bridge\"]}"}]');
INSERT INTO flowcore_journal.blobs VALUES ('6bdt63Jb0zene7dUfcQOmKWp', 8, '[{"id":"k#2","text":"The warranty lasts three years.","score":2.0,"title":"Kettle","url":"acme/kettle.pdf","source_type":"document","metadata":{"page":2}},{"id":"k#3","text":"Descale it with vinegar.","score":1.0,"title":"Kettle","url":"acme/care.md","source_type":"document","metadata":{"headings":["Care"]}}]');
INSERT INTO flowcore_journal.blobs VALUES ('r2BtYHEAEND68jvZi95KLGNg', 1, '{"schema":{"type":"object","title":"Reading","properties":{"$":"ZKnmTxMObnaojcLJoZ9YDBi5"},"required":["message","search","kind"],"additionalProperties":false},"prompt":{"$":"ZiYpKM0yO8HZWdGzFAuVpkXL"},"system":{"$":"1vyRdLBz2U0isA_gkV9LGW5f"},"temperature":0.0,"max_tokens":256}');
INSERT INTO flowcore_journal.blobs VALUES ('-tqV9_7zQ1uSh5mRl8C7-5FE', 1, '"You are an assistant that answers questions from the user''s documents.\nAnswer from the text alone, in a few sentences. If it does not hold the answer, say so.\nWrite in the user''s language (if unclear: en)."');
INSERT INTO flowcore_journal.blobs VALUES ('sUGchzgD-LsBnRZhLQcnbovx', 1, '{"prompt":[{"role":"user","content":"The warranty lasts three years. (Kettle, page 2)\n\nDescale it with vinegar. (Kettle, Care)\n\nQuestion: How long is the warranty?"}],"system":{"$":"-tqV9_7zQ1uSh5mRl8C7-5FE"},"temperature":0.0,"max_tokens":300}');
INSERT INTO flowcore_journal.blobs VALUES ('NWpn3gbAe9JEEC0EYlbVNc4s', 1, '[{"role":"user","content":"User: Who built the bridge?\nNotes:\n- Eva Lund built the bridge in 1931.\n- The toll is 4 crowns."},{"role":"assistant","content":"{\"questions\": [\"When was the bridge built?\", \"How much is the toll?\", \"Who was Eva Lund?\"]}"}]');
INSERT INTO flowcore_journal.blobs VALUES ('ZwrdEgOf7yQS46hEXysbKQH3', 1, '{"schema":{"type":"object","title":"Suggestions","properties":{"questions":{"type":"array","items":{"type":"string","maxLength":100},"maxItems":4}},"required":["questions"],"additionalProperties":false},"prompt":{"$+":[{"$":"NWpn3gbAe9JEEC0EYlbVNc4s"},{"role":"user","content":"User: How long is the warranty?\nAssistant: Three years.\nNotes:\n- Kettle, page 2: The warranty lasts three years.\n- Kettle, Care: Descale it with vinegar."}]},"system":"Write 3 short new questions that the notes answer, in the user''s language.","temperature":0.2,"max_tokens":256}');
INSERT INTO flowcore_journal.blobs VALUES ('Edc_JgtCC41v6LDBadJ-OQYT', 1, '{"field":"citations","value":[{"numbers":[1],"id":"k#2","source_type":"document","title":"Kettle","url":"acme/kettle.pdf","place":"page 2","content":"The warranty lasts three years.","relevance":1.0,"metadata":{"page":2}}]}');
INSERT INTO flowcore_journal.blobs VALUES ('OydaEfUlS-JKHTQN5iQCwkGI', 2, '[{"id":"k#2","text":"The warranty lasts three years.","score":1.0,"title":"Kettle","url":"acme/kettle.pdf","source_type":"document","metadata":{"page":2}},{"id":"k#3","text":"Descale it with vinegar.","score":0.5,"title":"Kettle","url":"acme/care.md","source_type":"document","metadata":{"headings":["Care"]}}]');
INSERT INTO flowcore_journal.blobs VALUES ('xJ3-i284LdoYwF9ZU5aHIPWx', 1, '{"user_query":"How long is the warranty?","intent":"rag_search","confidence":1.0,"intent_text":"How long is the warranty?","user_language":"en","ignore_history":false,"retrieval_queries":["How long is the warranty?"],"taxonomy_concepts":[],"taxonomy_categories":[],"searched":true,"retrieved_docs":{"$":"OydaEfUlS-JKHTQN5iQCwkGI"},"graph_facts":[],"failed_sources":{},"answer":"Three years [1].","citations":[{"numbers":[1],"id":"k#2","source_type":"document","title":"Kettle","url":"acme/kettle.pdf","place":"page 2","content":"The warranty lasts three years.","relevance":1.0,"metadata":{"page":2}}],"search_suggestions":["Which vinegar?"],"warnings":[],"messages":[{"role":"user","content":"How long is the warranty?","tool_calls":[],"tool_call_id":""},{"role":"assistant","content":"Three years [1].","tool_calls":[],"tool_call_id":""}],"enable_rag":true,"enable_web_search":true,"enable_suggestions":true,"web_allowed_domains":[],"max_web_results":10,"citations_allowed_types":null,"identity":"You are an assistant that answers questions from the user''s documents.","style_prompt":"","default_language":"en","taxonomy":[],"retrieval":{"sources":[],"web_source":"web","where":{},"general":false,"max_by_type":{},"mmr":0.65,"filter_by_taxonomy":false,"relations":[]},"prompt_size":{"passages":3,"passage_chars":800,"facts":8,"messages":2,"message_chars":400,"answer_tokens":300,"extract_tokens":256,"numbered":false},"intent_prompt":"","answer_prompt":"","no_results_prompt":"","suggestion_prompt":""}');


--
-- Data for Name: labels; Type: TABLE DATA; Schema: flowcore_journal; Owner: -
--

INSERT INTO flowcore_journal.labels VALUES ('aL0AI4-PnBMZmggp_FR-sde9', 1);
INSERT INTO flowcore_journal.labels VALUES ('2aEPiMcjrESwQ3slh3naLW-n', 2);
INSERT INTO flowcore_journal.labels VALUES ('sI_0EDySsu1k5S05QKieIsdf', 3);
INSERT INTO flowcore_journal.labels VALUES ('aL0AI4-PnBMZmggp_FR-sde9', 4);


--
-- Data for Name: leases; Type: TABLE DATA; Schema: flowcore_journal; Owner: -
--



--
-- Data for Name: orders; Type: TABLE DATA; Schema: flowcore_journal; Owner: -
--



--
-- Data for Name: pieces; Type: TABLE DATA; Schema: flowcore_journal; Owner: -
--



--
-- Data for Name: runs; Type: TABLE DATA; Schema: flowcore_journal; Owner: -
--

INSERT INTO flowcore_journal.runs OVERRIDING SYSTEM VALUE VALUES (2, 'paused', 'paused', 'paused', 0, 'sequence', '{"name": "paused"}', 1798686135.0887713, 1798686135.1479547, NULL, NULL, '{"input_tokens": 18, "output_tokens": 6}', NULL, '[["pay/AskHuman#0", "question", {"kind": "AskHuman", "fields": {"question": "Pay?", "reply": {"type": "boolean"}, "key": "pay"}}, null]]', 11798686135.147917, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0);
INSERT INTO flowcore_journal.runs OVERRIDING SYSTEM VALUE VALUES (1, 'done', 'done', 'done', 0, 'sequence', '{"name": "done"}', 1798686134.938279, 1798686135.2153478, NULL, NULL, '{"input_tokens": 18, "output_tokens": 6}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0);
INSERT INTO flowcore_journal.runs OVERRIDING SYSTEM VALUE VALUES (3, 'in doubt', 'in doubt', 'failed', 0, 'sequence', '{"name": "in doubt"}', 1798686135.155911, 1798686135.2408378, '["pay/Pay#0"]', '{"message": "TimeoutError", "kind": "TimeoutError", "transient": true, "in_doubt": true, "node": "pay", "effect": "pay/Pay#0"}', '{"input_tokens": 18, "output_tokens": 6}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0);
INSERT INTO flowcore_journal.runs OVERRIDING SYSTEM VALUE VALUES (4, 'fork', NULL, 'paused', 0, 'sequence', '{"name": "done"}', 1798686135.2474282, 1798686135.2585845, NULL, NULL, NULL, 0, '[["pay/AskHuman#0", "question", {"kind": "AskHuman", "fields": {"question": "Pay?", "reply": {"type": "boolean"}, "key": "pay"}}, null]]', 11798686135.258549, NULL, 'done', 'done', NULL, NULL, 0, 0, 0, 0);
INSERT INTO flowcore_journal.runs OVERRIDING SYSTEM VALUE VALUES (5, 'approval', 'approval', 'paused', 0, 'agent', '{}', 1798686135.2771695, 1798686135.2861197, NULL, NULL, '{"input_tokens": 20, "output_tokens": 5}', NULL, '[["round:0/tool_dispatch/arm:0.0/AskHuman#0", "question", {"kind": "AskHuman", "fields": {"question": "Run refund with {\"cents\": 500, \"order\": 7}?", "reply": {"type": "boolean"}}}, {"id": "call_1", "name": "refund", "arguments": {"cents": 500, "order": 7}}]]', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0);
INSERT INTO flowcore_journal.runs OVERRIDING SYSTEM VALUE VALUES (6, 'gated', 'gated', 'paused', 0, 'agent', '{}', 1798686135.3008292, 1798686135.3052967, NULL, NULL, '{"input_tokens": 20, "output_tokens": 5}', NULL, '[["round:0/tool_dispatch/arm:0.0/AskHuman#0", "question", {"kind": "AskHuman", "fields": {"question": "Run purge with {\"folder\": \"everything\"}?", "reply": {"type": "boolean"}}}, {"id": "call_1", "name": "purge", "arguments": {"folder": "everything"}}]]', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0);
INSERT INTO flowcore_journal.runs OVERRIDING SYSTEM VALUE VALUES (7, 'cut off', 'cut off', 'failed', 0, 'agent', '{}', 1798686135.3124092, 1798686135.3181355, NULL, '{"message": "The model ran out of tokens before it finished the tool call. Ask for less, or use another model.", "kind": "truncated", "node": "round:0/llm_call"}', '{"input_tokens": 20, "output_tokens": 5}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0);
INSERT INTO flowcore_journal.runs OVERRIDING SYSTEM VALUE VALUES (8, 'ask', 'ask', 'done', 0, 'ask', '{}', 1798686135.332517, 1798686135.3446515, NULL, NULL, '{"input_tokens": 9, "output_tokens": 3}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0);
INSERT INTO flowcore_journal.runs OVERRIDING SYSTEM VALUE VALUES (9, 'rag_chat', 'rag_chat', 'done', 0, 'rag_chat', '{}', 1798686135.357138, 1798686135.4024866, NULL, NULL, '{"input_tokens": 9, "output_tokens": 3}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0);
INSERT INTO flowcore_journal.runs OVERRIDING SYSTEM VALUE VALUES (10, 'intent_classifier', 'intent_classifier', 'done', 0, 'intent_classifier', '{}', 1798686135.4114063, 1798686135.4143605, NULL, NULL, '{"input_tokens": 9, "output_tokens": 3}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0);


--
-- Name: runs_number_seq; Type: SEQUENCE SET; Schema: flowcore_journal; Owner: -
--

SELECT pg_catalog.setval('flowcore_journal.runs_number_seq', 10, true);


--
-- Name: batches batches_pkey; Type: CONSTRAINT; Schema: flowcore_journal; Owner: -
--

ALTER TABLE ONLY flowcore_journal.batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (key);


--
-- Name: blobs blobs_pkey; Type: CONSTRAINT; Schema: flowcore_journal; Owner: -
--

ALTER TABLE ONLY flowcore_journal.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (name);


--
-- Name: labels labels_pkey; Type: CONSTRAINT; Schema: flowcore_journal; Owner: -
--

ALTER TABLE ONLY flowcore_journal.labels
    ADD CONSTRAINT labels_pkey PRIMARY KEY (label, number);


--
-- Name: leases leases_pkey; Type: CONSTRAINT; Schema: flowcore_journal; Owner: -
--

ALTER TABLE ONLY flowcore_journal.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (number);


--
-- Name: orders orders_pkey; Type: CONSTRAINT; Schema: flowcore_journal; Owner: -
--

ALTER TABLE ONLY flowcore_journal.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (number, id);


--
-- Name: pieces pieces_pkey; Type: CONSTRAINT; Schema: flowcore_journal; Owner: -
--

ALTER TABLE ONLY flowcore_journal.pieces
    ADD CONSTRAINT pieces_pkey PRIMARY KEY (number, key);


--
-- Name: runs runs_id_key; Type: CONSTRAINT; Schema: flowcore_journal; Owner: -
--

ALTER TABLE ONLY flowcore_journal.runs
    ADD CONSTRAINT runs_id_key UNIQUE (id);


--
-- Name: runs runs_pkey; Type: CONSTRAINT; Schema: flowcore_journal; Owner: -
--

ALTER TABLE ONLY flowcore_journal.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (number);


--
-- Name: runs_blocked; Type: INDEX; Schema: flowcore_journal; Owner: -
--

CREATE INDEX runs_blocked ON flowcore_journal.runs USING btree (queue) WHERE (blocked = 1);


--
-- Name: runs_by_origin; Type: INDEX; Schema: flowcore_journal; Owner: -
--

CREATE INDEX runs_by_origin ON flowcore_journal.runs USING btree (origin) WHERE (origin IS NOT NULL);


--
-- Name: runs_by_original; Type: INDEX; Schema: flowcore_journal; Owner: -
--

CREATE INDEX runs_by_original ON flowcore_journal.runs USING btree (forked_from) WHERE (forked_from IS NOT NULL);


--
-- Name: runs_by_place; Type: INDEX; Schema: flowcore_journal; Owner: -
--

CREATE INDEX runs_by_place ON flowcore_journal.runs USING btree (thread, COALESCE(place, number), number) WHERE (thread IS NOT NULL);


--
-- Name: runs_due; Type: INDEX; Schema: flowcore_journal; Owner: -
--

CREATE INDEX runs_due ON flowcore_journal.runs USING btree (queue, wake_at) WHERE ((queue IS NOT NULL) AND (wake_at IS NOT NULL) AND (blocked = 0));


--
-- Name: runs_status_number_idx; Type: INDEX; Schema: flowcore_journal; Owner: -
--

CREATE INDEX runs_status_number_idx ON flowcore_journal.runs USING btree (status, number) WHERE (status <> 'done'::text);


--
-- Name: runs_taken; Type: INDEX; Schema: flowcore_journal; Owner: -
--

CREATE INDEX runs_taken ON flowcore_journal.runs USING btree (queue) WHERE ((queue IS NOT NULL) AND (status = 'running'::text));


--
-- Name: runs_thread_number_idx; Type: INDEX; Schema: flowcore_journal; Owner: -
--

CREATE INDEX runs_thread_number_idx ON flowcore_journal.runs USING btree (thread, number) WHERE (thread IS NOT NULL);


--
-- Name: runs_unsent; Type: INDEX; Schema: flowcore_journal; Owner: -
--

CREATE INDEX runs_unsent ON flowcore_journal.runs USING btree (queue) WHERE ((substr(queue, 1, 9) = 'temporal:'::text) AND (copied = 0) AND (status = 'queued'::text));


--
-- Name: runs no_old_deletions; Type: TRIGGER; Schema: flowcore_journal; Owner: -
--

CREATE TRIGGER no_old_deletions BEFORE DELETE ON flowcore_journal.runs FOR EACH ROW WHEN ((old.status <> 'deleted'::text)) EXECUTE FUNCTION flowcore_journal.refuse();


--
-- Name: batches no_old_writes; Type: TRIGGER; Schema: flowcore_journal; Owner: -
--

CREATE TRIGGER no_old_writes BEFORE INSERT ON flowcore_journal.batches FOR EACH ROW WHEN (starts_with(new.text, '[{'::text)) EXECUTE FUNCTION flowcore_journal.refuse();


--
-- Name: leases leases_number_fkey; Type: FK CONSTRAINT; Schema: flowcore_journal; Owner: -
--

ALTER TABLE ONLY flowcore_journal.leases
    ADD CONSTRAINT leases_number_fkey FOREIGN KEY (number) REFERENCES flowcore_journal.runs(number) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--


