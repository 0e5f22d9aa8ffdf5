--
-- PostgreSQL database dump
--

\restrict VoVlEVCJMiPePQrwTLe6eYAsbbmDI2ljWejDYAYcKf1RQXp4umttR5AEXf0q0EP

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

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: addon_reports; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.addon_reports (
    cluster_id text NOT NULL,
    reports text NOT NULL
);


--
-- Name: addon_sources; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.addon_sources (
    name text NOT NULL,
    sealed text NOT NULL,
    last text NOT NULL
);


--
-- Name: agents; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.agents (
    id text NOT NULL,
    cluster_id text NOT NULL,
    generation bigint NOT NULL,
    enrolled bigint NOT NULL,
    authority text,
    node text
);


--
-- Name: audit; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.audit (
    id text NOT NULL,
    earliest bigint NOT NULL,
    latest bigint NOT NULL,
    strangers bigint NOT NULL,
    bytes bigint NOT NULL,
    events text NOT NULL
);


--
-- Name: changes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.changes (
    revision bigint NOT NULL,
    kind text NOT NULL,
    id text NOT NULL
);


--
-- Name: clusters; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.clusters (
    id text NOT NULL,
    name text NOT NULL,
    labels text NOT NULL,
    created bigint NOT NULL,
    seen bigint
);


--
-- Name: extension_reports; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.extension_reports (
    name text NOT NULL,
    report text NOT NULL,
    seen bigint NOT NULL
);


--
-- Name: join_tokens; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.join_tokens (
    id text NOT NULL,
    cluster_id text NOT NULL,
    digest text NOT NULL,
    expires bigint NOT NULL,
    used_key text,
    used_by text,
    node text
);


--
-- Name: leases; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.leases (
    link_id text NOT NULL,
    cluster_id text NOT NULL,
    replica_id text NOT NULL,
    fence bigint NOT NULL,
    version text NOT NULL,
    enrolled bigint NOT NULL
);


--
-- Name: migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.migrations (
    version bigint NOT NULL
);


--
-- Name: objects; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.objects (
    id text NOT NULL,
    body text NOT NULL
);


--
-- Name: planes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.planes (
    cluster_id text NOT NULL,
    wishes text NOT NULL,
    status text NOT NULL,
    sealed text NOT NULL,
    runner text
);


--
-- Name: replicas; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.replicas (
    id text NOT NULL,
    address text NOT NULL,
    beat bigint NOT NULL
);


--
-- Name: revisions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.revisions (
    latest bigint NOT NULL,
    forgotten bigint NOT NULL
);


--
-- Name: settings; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.settings (
    name text NOT NULL,
    value text NOT NULL
);


--
-- Name: tokens; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.tokens (
    id text NOT NULL,
    digest text NOT NULL,
    group_names text NOT NULL,
    clusters text NOT NULL,
    hub_role text NOT NULL,
    created bigint NOT NULL,
    expires bigint,
    name text,
    created_by text,
    issuer text,
    user_name text,
    parent text,
    session text DEFAULT 'null'::text NOT NULL
);


--
-- Data for Name: addon_reports; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.addon_reports (cluster_id, reports) FROM stdin;
e0b1eabe26557fec	[{"addon":"banner","edition":{"revision":"56854494c812b2e0","input":"a800cb034627465f"},"conduct":{"adopt":false,"recreate":false,"alsoDelete":[],"drift":"mend","suspend":false,"whenUnselected":"delete","timeout":"4m"},"state":"ready","message":"3 objects","drifted":[]},{"addon":"catalog","edition":{"revision":"bbff3c1f3c2619c1","input":"4934156491ba4eb5"},"conduct":{"adopt":false,"recreate":false,"alsoDelete":[],"drift":"mend","suspend":false,"whenUnselected":"keep","timeout":"5m"},"state":"ready","message":"5 objects","drifted":[]}]
\.


--
-- Data for Name: addon_sources; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.addon_sources (name, sealed, last) FROM stdin;
banner	ASnT0m2AGsY/VPamV83gaqh4Nlgy+L+PTPzDDFuJ7SdUF+LH/W0ZCoR8YTa0QOIqhWc4I6PWLL0+dTVAoGyLM36rufTea48HLaQBDm3X0cwtOBP5LgSj7gZip/Hjdr5WutLwS4FOiVgMM8mKk6X+eqg5a9YgtxLvSXQivOBmZl9w4awtazcoIesAVSCfsgON3zpFZoIJvEhCtSy9jhLCnRa9/Uqwj9bqC9weVN2VsqPOFQN0Y7vf8UBPvntVzaj+xM5lznGLy6FtKI6vdKa/XlrNgTlizi1D5Bpi4hKwYbJEDx44IsUjLFo5LPqiQTUUDCazFg0g3OkK3LZ5xAxuORzfahOfYN/vHppTyQtby4GAFnOGhgzTQhmeydhd+ZshkvmOrsyXTfKsK7Z9U5fYqC1zsd4KSAy6Z0E2K7OYT1ZCzgPVJTiP+SVxAMMcTJaeLJ96wAF8CmkrbIXf4KzkAXUD/gFtLQ9XHROIMzcBHRjQrLpN23MPeWpfPHoVPF+NFtYHCCM+55WTZYD53LEbsZt89CROys/DJChZxW9p+55pIBk6z9i3OOqcGMaWd0cVrilkchFUZBBAlnWzt9YyDH0xjvQgBLHdChOFlddvLYAEAoiP4KPax/iTbpI+aW7YKbc6tTimIZwLEo0bK2HgU8Nk30AwPSV9LFRKXhfR1T6szk+jWKJ5vPtPjE+RBstfw2dhgypJyWh6YnDe3gSK7KGY4M6OYFjpyNaNKiVceSONGFChxO7bcoYKe0KN125SHO6qqrwV4kquybVK3ShP/3XG5EB0MDiCTXHdqib+GY1mjXb3EWwxODGQ1SF7ALrKhRedfc6elYhm253ra2oP4GC84GY7DLuL8K6MkryWymycqqrudfuAwZ4J4qO9XWyxEzFQI39zR55IjyODEcJ7q6RkhCr90iUFliSUoA==	null
catalog	AVNrMt0Rgf4v8GLYh8gDYPzpAuGla5zXETp8YHWFB78O6CcpaNKiXPbtgezt1Klacm/U1DnieMW9x2v9PSnp7lXII6sgd4YhROR/DbrbsdKzxBxrHjWhUrus6I0ZoQmuUcvG2KATI171mvNNbs9jmeqbuCYcUQpNDd6GeyJR0CKCTRs1CA5XmYTeVv7pysUrYh9eBSPGkEQgMoH+lDC+wII3mVXppHJuQjEe0S5b42xnydzOIM5tZVn0s7lJ+XGzzX+oAVusr6kuIMS3PwiX5dLXyBuvvjKzTs4UE46ZV9nMsF6a7d++bc7Dopza8o73WKyrnoNB9imCQsvsuQfipqdEBhdBQK4/lXYwWILKlHw9KgDo95MRh4847fwEA/fYZLX/SGKJlCIQfhbPZ4ql58fRkyVu6S9fPlDT21ON19wqTVCJGhrdjJfsPuVtjkV15DcdO1oSbAoYOlcrw40fntTmhrh1JLW+StR4Q+mUShE1IeGU77iLrNetRiN1W7UkqfiAtbeMo6Yp4O2PdzK1AcLoZ90TkbXK/5LYrQbSoBI90zbyalRRtPHEI8Pr1/zSoNObfWhinaz6/tfcUEwovE+2flUNaJ2pzS5ZOte4Reoml09TNMH9rSonshZNkpRx4bWaidcwvv7DfS4BjUqWG1AoPMobVSek8vZOK0lIMo+OljOlXM6N7Ars2v6lvbge8UiternAbPF5jrmcja86VE6OPV07VqEXSirelKxZ+/6BJVHJqaVpf6AcoxaAQtS7UzpxSHbvAFjMEV4aDxwKxq6QCelLD0eBILf+zxAjNNQEIKMXjspiCubikxr2B8YKildJ1Dz+7upm5Asa0Sr8H9GMBjL6UYeY3zPT04FHbdxClu7BHKHR/nid2kW15w/GfwbkQYVBajGRaMlu3u3ScHr5iZpfYfJmFvRvEz76hxcgRyX0ZWUowtTJHdsgYpkpvvfi4E+IbbvJtAafA0MOVBvB/rZhqwQF1tPZNmwqv0D6aWl4mrfzz23W4/Y55XNeegFdJUgkrOLHdREio8HyK3D0qy3dkAmTw7XNRjr/AKmCgU7Ncd6nvxYxGeRKlzzUsNSTdytjjduIgNruA8VV3RpePF/CYYPfhQhzD/AIItzn7LoNDc2YNOVdVCGERzz/sc8Kg//ieKsjyIkw3AnjvZ6QZrZ96p6SYCBS2SZzdv2xU1a6ao7QipiYREIt4Qb0WdSWbOwxpkCIFeJm32OuhMUeIhW26UX/6iukjPBCLbN6BjUYDRLj5FNMQpk7P4cGXPQA6bi0nSQ0V91rd2MhqCEmENHFPQON9amY10x0/Y9HAUSFwxNEVOYhXDIhH7LxDsGYjs2r1loqNEeX4J1kDVEVyWXCC2zyaq7hsJMR9btRo6HIupychbPflBGMfWKtekVjfFB4+ezxBZouFkv/A8u+OHLtQWzViOcUsxI6RfZjh0jko3RWHcTg8TlS+6OUvtp6vhla8KzYw74kYOMmNQUyXziH4gNwCk1k8zr6oHiRNNimSQNHePVhnVHx/Ku0IPFV6gIJKZBejkSq6UYvLYV9GqMe3E9dYpW7ha9GsbHyPe4vV10YB1oBTdMRPzeXDPDY/I0mTqxqOEPu6QrvNrbyPcPXW1jfFREI4moYrqbPAS85gM6q5APyj4sVozE+9DRk07XezBXADiqKIMSiJxBdFt+UlKpVETCCdn4ON3nXge+7zQ2hlpcfG6+JydEDonw5fyh/0gS7+FBTDfOeu+yI3jl1GFtOuEIN/3i1UH7TpcDWIW3+dG0LRhEWTZn6bhcaxMoX1bkWp3mhfdEyb7vVLeJWpi6iT7li+Fl0zJ1yRCxE5GaPu7VL2NTCAGVZvN0zOnz4rJ9wK6s6514Ydtcxjuh+Ff3mVuuxX+E6r9m/rM0PgRZomvRBlM2jSC9HDu+0MAFt7OwDe6DHLTfZcxtvai9Yk7Gt+XqT/TBRK44jkqQircnrY5Mm2tE/JdSzfrKOVVZu8ZV+Bwnfr4hy/U6rr1k4EI0UzFzFTxvTetPBOIGyNbeupLpoC97NDwj87RUDQQaZS5LNYZX6wN/Yx90OtEXIlPSIXNz9Yra3f6RIQpx5PtVevKfiylgriOvq50zfTq0Z+GiIaas+1dZaPmp6Xvda5Me2v6p5jpBUXk7CDljpU1TPI2WBPoH8c2pmwTnSFaSGEKJ81uyMOSYXleJAKgXrLQhiuE8pG3/gVTWgjoanCGXP9fmbJ4HO3B95LvChtJEr+toL3u6qUrE=	null
\.


--
-- Data for Name: agents; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.agents (id, cluster_id, generation, enrolled, authority, node) FROM stdin;
e82cebdd464a9d3f	e0b1eabe26557fec	0	1798592314199	f52b0999cde396cebb75d8b2ca369227c09f4c9ceef59c0b7669a54ee825f2b5	\N
\.


--
-- Data for Name: audit; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.audit (id, earliest, latest, strangers, bytes, events) FROM stdin;
e8e53e7600fff495	1798592365016	1798592365017	0	264	@{"user":"towline:token:62dad6f052c338d1","alias":"admin.yaml","token":"62dad6f052c338d1","project":null,"ref":null,"job":null}\n-{"a":0,"t":1798592365016643,"i":"25b99db934a67b2e","f":"127.0.0.1","v":"get","p":"/towline/v1/clusters/prod/probe","s":200,"d":182701}\n
6b8182cab7ce6b30	1798592365698	1798592366471	0	925	@{"user":"towline:token:62dad6f052c338d1","alias":"admin.yaml","token":"62dad6f052c338d1","project":null,"ref":null,"job":null}\n-{"a":0,"t":1798592365698029,"i":"9220c6b9852697aa","f":"127.0.0.1","v":"apply","p":"/towline/v1/apply","s":200,"d":677513}\n-{"a":0,"t":1798592366400040,"i":"9683e342f7b3026d","f":"127.0.0.1","v":"get","p":"/towline/v1/objects/addon/catalog","s":200,"d":6582}\n-{"a":0,"t":1798592366416769,"i":"1459e01099074e60","f":"127.0.0.1","v":"get","p":"/towline/v1/objects/addon/banner","s":200,"d":7052}\n@{"user":"towline:token:d9edb692c6019f20","alias":"nightly","token":"d9edb692c6019f20","project":null,"ref":null,"job":null}\n-{"a":1,"t":1798592366454222,"i":"9b8656e35858fc78","f":"127.0.0.1","c":"prod","v":"get","p":"/version","s":200,"d":8895}\n-{"a":1,"t":1798592366470751,"i":"174fc10b2bcc5dcc","f":"127.0.0.1","c":"prod","v":"delete","p":"/api/v1/namespaces/shop/secrets/login","s":403,"d":16907}\n
e585e9c83162d8e3	1798592369249	1798592369851	0	1583	@{"user":"towline:token:62dad6f052c338d1","alias":"admin.yaml","token":"62dad6f052c338d1","project":null,"ref":null,"job":null}\n-{"a":0,"t":1798592369249598,"i":"a4a790d34da298be","f":"127.0.0.1","v":"get","p":"/towline/v1/clusters","s":200,"d":7969}\n-{"a":0,"t":1798592369309461,"i":"92f03ddf39db7602","f":"127.0.0.1","v":"get","p":"/towline/v1/tokens","s":200,"d":3733}\n-{"a":0,"t":1798592369376551,"i":"3227d7fa3b066b46","f":"127.0.0.1","v":"get","p":"/towline/v1/planes/dev","s":200,"d":2869}\n-{"a":0,"t":1798592369406895,"i":"2f3a6218777386c3","f":"127.0.0.1","v":"get","p":"/towline/v1/objects/issuer/gitlab","s":200,"d":2613}\n-{"a":0,"t":1798592369473141,"i":"2b47007336f57875","f":"127.0.0.1","v":"get","p":"/towline/v1/objects/grant/shop","s":200,"d":6770}\n-{"a":0,"t":1798592369545824,"i":"fd1290a744c51100","f":"127.0.0.1","v":"get","p":"/towline/v1/objects/extension/machines","s":200,"d":11351}\n-{"a":0,"t":1798592369624411,"i":"7f09d1434fbb0e26","f":"127.0.0.1","v":"get","p":"/towline/v1/objects/plane/dev","s":200,"d":11169}\n-{"a":0,"t":1798592369692108,"i":"b10e0ae76a9ca6ec","f":"127.0.0.1","v":"get","p":"/towline/v1/objects/addon/banner","s":200,"d":7326}\n-{"a":0,"t":1798592369755119,"i":"c287571fd28c364b","f":"127.0.0.1","v":"get","p":"/towline/v1/objects/addon/catalog","s":200,"d":3453}\n-{"a":0,"t":1798592369817857,"i":"92bcbba3b6c318d9","f":"127.0.0.1","v":"get","p":"/towline/v1/objects/addon/banner","s":200,"d":2890}\n-{"a":0,"t":1798592369850446,"i":"75dc9af352f510dd","f":"127.0.0.1","v":"get","p":"/towline/v1/objects/addon/catalog","s":200,"d":1909}\n
fd12a8c9829bf127	1798592369879	1798592369880	0	249	@{"user":"towline:token:62dad6f052c338d1","alias":"admin.yaml","token":"62dad6f052c338d1","project":null,"ref":null,"job":null}\n-{"a":0,"t":1798592369879815,"i":"1c9f9fd47b062191","f":"127.0.0.1","v":"get","p":"/towline/v1/audit","s":200,"d":15072}\n
4943f6f1f3b4b785	1798592369947	1798592369948	0	249	@{"user":"towline:token:62dad6f052c338d1","alias":"admin.yaml","token":"62dad6f052c338d1","project":null,"ref":null,"job":null}\n-{"a":0,"t":1798592369947587,"i":"0334091ad2c1e618","f":"127.0.0.1","v":"get","p":"/towline/v1/audit","s":200,"d":13121}\n
\.


--
-- Data for Name: changes; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.changes (revision, kind, id) FROM stdin;
1	token	62dad6f052c338d1
2	cluster	e0b1eabe26557fec
3	cluster	e0b1eabe26557fec
4	cluster	e0b1eabe26557fec
5	cluster	e0b1eabe26557fec
\.


--
-- Data for Name: clusters; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.clusters (id, name, labels, created, seen) FROM stdin;
1c2acc75f546e6a9	spare	{"env":"spare"}	1798592313248	\N
e7954cbb948c999e	shop-eu	{}	1798592318369	\N
991561485c77f4fe	dev	{"env":"test"}	1798592295695	1798592344264
e0b1eabe26557fec	prod	{"env":"prod","region":"eu"}	1798592310987	1798592366492
\.


--
-- Data for Name: extension_reports; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.extension_reports (name, report, seen) FROM stdin;
\.


--
-- Data for Name: join_tokens; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.join_tokens (id, cluster_id, digest, expires, used_key, used_by, node) FROM stdin;
b56f65f8d25423c5	1c2acc75f546e6a9	5f4a0ba3184ed1ef2cf9c1047c3d5d3e5eb462400a3881b97cef498d2422a985	1801184313255	\N	\N	\N
4adabf8423aadf73	e0b1eabe26557fec	b97c00db1cbc201ae9898c19ae130f2f11e45ca638115c1978bc7fb12b2ee3c2	1798595911003	\N	\N	\N
99f35e81efc0241d	e7954cbb948c999e	d35c1eebbca805326e3b4cb8835221b9ae1cd3d8873c78fbb551f6b64b448005	1798595918381	\N	\N	\N
222f907880ceb001	e0b1eabe26557fec	bf343c638f2c5fb199c9a7046762859a90b151f8cd782efea66928d2556a6447	1798595914004	f7a0a4177d4e927bf9a4093784adca962a78c903c8695848a2a74e02ecc7ee64	e82cebdd464a9d3f	\N
\.


--
-- Data for Name: leases; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.leases (link_id, cluster_id, replica_id, fence, version, enrolled) FROM stdin;
\.


--
-- Data for Name: migrations; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.migrations (version) FROM stdin;
1
2
3
4
5
6
\.


--
-- Data for Name: objects; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.objects (id, body) FROM stdin;
addon/banner	{"apiVersion":"towline.dev/v1","kind":"Addon","metadata":{"name":"banner"},"spec":{"clusters":{"names":["prod"]},"namespace":"banner","overrides":[{"clusters":{"matchLabels":{"tier":"gold"}},"secretValues":{"word":"(hidden)"}}],"secretValues":{"password":"(hidden)"},"source":{"files":{"all.yaml.j2":"(hidden)"},"revision":"56854494c812b2e0"},"timeout":"4m","values":{"word":"tea"},"waves":[{"size":2}],"whenUnselected":"delete"}}
addon/catalog	{"apiVersion":"towline.dev/v1","kind":"Addon","metadata":{"name":"catalog"},"spec":{"clusters":{"matchLabels":{"env":"prod"}},"namespace":"catalog","overrides":[{"clusters":{"matchLabels":{"tier":"gold"}},"patches":[{"data":{"word":"gold"},"kind":"ConfigMap","metadata":{"name":"settings"}}]}],"source":{"files":{"chart (from helm)":"(hidden)"},"revision":"bbff3c1f3c2619c1"}}}
extension/machines	{"apiVersion":"towline.dev/v1","kind":"Extension","metadata":{"name":"machines"},"spec":{"provides":"workers"}}
grant/shop	{"apiVersion":"towline.dev/v1","kind":"Grant","metadata":{"annotations":{"owner":"ann"},"name":"shop"},"spec":{"claims":{"project_path":"shop/*","ref":["main","release/*"]},"clusters":{"matchLabels":{"env":"prod"}},"groups":["deployers"],"issuer":"gitlab","namespace":"shop","planes":{"labels":{"env":"preview"},"prefix":"pr-","quota":3,"template":{"lifetime":"2d"}},"role":"viewer"}}
issuer/gitlab	{"apiVersion":"towline.dev/v1","kind":"Issuer","metadata":{"labels":{"team":"platform"},"name":"gitlab"},"spec":{"audience":"towline","profile":"gitlab","sessionTtl":"2h","url":"https://127.0.0.1:1"}}
plane/dev	{"apiVersion":"towline.dev/v1","kind":"Plane","metadata":{"labels":{"env":"test"},"name":"dev"},"spec":{"backup":{"keep":7},"domain":"dev.internal","hibernation":{"idle":"36500d","wakeOnRequest":true},"images":{"mirror":"mirror"},"networks":{"pods":"10.32.0.0/16","services":"10.33.0.0/20"}}}
\.


--
-- Data for Name: planes; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.planes (cluster_id, wishes, status, sealed, runner) FROM stdin;
991561485c77f4fe	{"asked":3,"asleep":true,"deleted":false,"errand":[2,"backup"],"force":false,"scheduled":"2026-12-30T00:58:15.695Z","used":"2026-12-30T00:58:15.695Z"}	{"addresses":[],"applied":{"domain":"dev.internal","images":{"mirror":"mirror"},"networks":{"pods":"10.32.0.0/16","services":"10.33.0.0/20"}},"balancer":[],"flows":[{"asked":1,"began":"2026-12-30T00:58:15.737929486Z","ended":"2026-12-30T00:58:25.278218001Z","kind":"create","state":"done","steps":[{"began":"2026-12-30T00:58:15.738374873Z","details":[],"ended":"2026-12-30T00:58:15.755852Z","message":null,"name":"prepare","state":"done"},{"began":"2026-12-30T00:58:15.755886629Z","details":[],"ended":"2026-12-30T00:58:15.841986978Z","message":null,"name":"issue certificates","state":"done"},{"began":"2026-12-30T00:58:15.842009597Z","details":[],"ended":"2026-12-30T00:58:16.0663906Z","message":null,"name":"start etcd","state":"done"},{"began":"2026-12-30T00:58:16.066417723Z","details":[],"ended":"2026-12-30T00:58:23.813762257Z","message":null,"name":"start the API server","state":"done"},{"began":"2026-12-30T00:58:23.813797266Z","details":[],"ended":"2026-12-30T00:58:24.148491715Z","message":null,"name":"wait for the tunnel","state":"done"},{"began":"2026-12-30T00:58:24.148518047Z","details":[],"ended":"2026-12-30T00:58:25.158041941Z","message":null,"name":"apply kube-proxy","state":"done"},{"began":"2026-12-30T00:58:24.148556786Z","details":[],"ended":"2026-12-30T00:58:25.227771701Z","message":null,"name":"apply cluster DNS","state":"done"},{"began":"2026-12-30T00:58:25.22780313Z","details":[],"ended":"2026-12-30T00:58:25.278163835Z","message":null,"name":"start the controllers","state":"done"}]},{"asked":2,"began":"2026-12-30T00:59:02.453438602Z","ended":"2026-12-30T00:59:03.59751826Z","kind":"backup","state":"done","steps":[{"began":"2026-12-30T00:59:02.453520558Z","details":[],"ended":"2026-12-30T00:59:02.525248047Z","message":null,"name":"see that it runs","state":"done"},{"began":"2026-12-30T00:59:02.525273006Z","details":[],"ended":"2026-12-30T00:59:03.579643424Z","message":null,"name":"write the backup","state":"done"},{"began":"2026-12-30T00:59:03.579672383Z","details":[],"ended":"2026-12-30T00:59:03.597490793Z","message":null,"name":"delete old backups","state":"done"}]},{"asked":3,"began":"2026-12-30T00:59:03.718610249Z","ended":"2026-12-30T00:59:05.563648828Z","kind":"hibernate","state":"done","steps":[{"began":"2026-12-30T00:59:03.718712099Z","details":[],"ended":"2026-12-30T00:59:03.780887088Z","message":null,"name":"see that it runs","state":"done"},{"began":"2026-12-30T00:59:03.780912783Z","details":[],"ended":"2026-12-30T00:59:03.872182629Z","message":null,"name":"check webhooks","state":"done"},{"began":"2026-12-30T00:59:03.872203383Z","details":[],"ended":"2026-12-30T00:59:03.903084255Z","message":null,"name":"drain nodes","state":"done"},{"began":"2026-12-30T00:59:03.903103027Z","details":[],"ended":"2026-12-30T00:59:03.931101112Z","message":null,"name":"delete nodes","state":"done"},{"began":"2026-12-30T00:59:03.931120452Z","details":[],"ended":"2026-12-30T00:59:03.966124436Z","message":null,"name":"wait for no nodes","state":"done"},{"began":"2026-12-30T00:59:03.931148061Z","details":[],"ended":"2026-12-30T00:59:04.000248551Z","message":null,"name":"wait for no running pods","state":"done"},{"began":"2026-12-30T00:59:03.931161172Z","details":[],"ended":"2026-12-30T00:59:04.086869533Z","message":null,"name":"wait for no pod endpoints","state":"done"},{"began":"2026-12-30T00:59:04.086892757Z","details":[],"ended":"2026-12-30T00:59:04.233499452Z","message":null,"name":"stop the controllers","state":"done"},{"began":"2026-12-30T00:59:04.233525616Z","details":[],"ended":"2026-12-30T00:59:05.513629016Z","message":null,"name":"stop the API server","state":"done"},{"began":"2026-12-30T00:59:05.513660079Z","details":[],"ended":"2026-12-30T00:59:05.563583211Z","message":null,"name":"stop etcd","state":"done"}]}],"generation":0,"isBackedUp":false,"isWhole":false,"lastBackup":"20261230T005902.453Z","lastErrand":2,"orders":{},"ports":{"api":29513,"etcd":29514,"etcdPeer":29515},"renewAt":"2033-08-28T08:58:15.769862346Z","revision":36,"settled":3,"stage":"asleep","version":"1.34.3"}	01b626026901282c28cdc66dafa56ca57cf566f12a52d62e6c61cea84b52c33e03cbffa2eee53fe19c28b1a4efb3cd515c6f187e4233287a8f95e458fe33d29d5484e4d2e0773c42c109ca14ae4996d0dc12fe3dbaf445ac1e1c18530ebc95b2e5552847eb0866f874c06fe2970e2c138639ed1cd562038bdc42a972f2b16627cd55130377fe2ef3b026998b1ed6f19d53583d679cb0c9d4cb2a87e020125512451e15fe77b3309af26373ce56ff65678663e5b677a8b957798951c3bb434ff5743af107cd7dfb4b26d41f00f90c3dabbf5df2ffbb30dd49df6ce9dbaee0553ab1c07cad3efda833150117cdc51693d7db4f8b906bece7b32df757bd3cb9a9ff0c9b0e0ab18c0d30a0e0331299a82832a1383c63161c5f6046c7cf739e5b5b009401357fd0f11c9fe4e460a499ad903f8bbd4c47893f7c8be5e534f54104a6ddf4eb776f0e8cb4e3a6fb03238d2dafd7602f8445774749eeb8c3ddd0ffe9596fcfb38ec3d7b8fdf23606d9329cadacd083caf3d3902fde2ca3fb8e1fd4a2c4544a8004f90ef0edd111e5546d0c154d94919b1c40f7b7875cac392a8d9b03d8d1a20d15ca0e95ad76013bd1326dffa85725801b5826fc4a541d2bf842eb741e5d71d04b5a1d622c0f92537b9f6d9437c424134420f623c6abd7ce8688ee2f133a273640deae308433a00ea200b76be9eb167bbe6f82f1edac8995a1ab85f58c50ca856760fba30da229f7d52a2b5c4778f136b1088e1179db5e711b09331d76537235d7a1fcf4ca704ee971022e2ffb1c63eaaa46b0ad03650e6883b96c59a448f255b1e6e2ea531c40c6bff10478bbda7940eec2c290cf414fb72e52664d31f172c151e04af88c638eac8056a11d881f3fff796d8d7b81f91c67d43f46294be06c8def619cd97a69a16bf8ab79641d96c19285ffbfcf78ab907c96757119950468d919bafc2b9f2ca7628854998e42a48f07c94596c66f56ef6857f9322852898d883e773b07ebf9161cd2bc785e7008c82c52b7a471ec15a291349a11e8882028911b7a351f8ee0e297f71418ce8cc623272cbc7e475b8b2a5e93a8c821f5f776e326beeb1bd3486dd90df7bedce688e2e8504a6707a9ebf346e75f7c864747ac64276dcae131a7630d87c92f0852f68d99be4a9e630d57f3a31cc807168327178130709e70e497a42379aa36a5bdc9db6280537199863ad837f00bd0e05612cfd7a64639884d0c961ce9777aab8c780150ee99e576eb75fdbe023a314568fa914f5dbb77ad25215e2702f5aa91e05b636ea666329d8539ecf91eae9bd8dd264230e51eea6f63dbae2d7f46bc2c9f3ce616aafb046e44890a6758a6f52f235aa5c07f682ae7d568b75d058902a9b4f0c2288888d2672f5969151dc4beb16155d443de383773508c94df00814381676cd27aa510a79a4583d32f2f47f9343f65eca5a3be24ca3b58f26cfdd55aaf71a45f29724a0990183230730804f609c3ce7d41753806c55e58b830a4d30a78d4dd22d072b6248ff6b9ad25386597d4a416327f6869c7ac416eecbdf3b8d777ffcfd7efd95725f2b61d15154046133e41950090a19fe73e83352ac4a00ab85c430edc83011b63e50a7c0b8d62b3c059d30b839752c2c9557d0cce13d371e51107070f6b80536908527b3a396761bdad5427c1c7ae27d99b20e28dba06d9d506a71e23a21f52efdb7c1d8a59f07152cf4336ab4c853c0c0d98f12554d23187d9fffc9592a235d2d7a35b75061ff3b4fa37040e09d5ca6d4bd64879458a7a944808bdfd56fb453cbf770030fde9b731496931ac10503146c0622efb8fc86d540942e3fe12e4f9b8b36a604922eb6966e0b087e25a7fb13a88f8f681ed8708083163d4ac7fe23ce71176ae96eff634dcdb5949f7c52b9a4cbd24e987321ede9288f59e621b29618410d2bc6fc9f5f2b1d4683348919b89c6c20fed182a2dafb1d4dcd2da8fdb75902186883e7e2f252755a9d705e7ef212bba79e0ba846508a65e5ee6082d90a42ca3472cb80905792d02a4741c889b826b10b04332422b067aa00debbae88a76efab3869c2a7f718ed847245fe76e69af696af5b403e49e966532c90bd57c22e99b0e58071fb99ef9734b6a186eafd036696ef7b502cd21fae7f78148e0b1afe0034919cb65fb925801c90e06184ce939f6a2f714c3a61e6db3a17b6abecb5f6588da1e1375627c28ba5700116d44377143125b4ca4716c2bbb4f12ab9c615f95173308bebdc7057aecf4d7fc4fb2b90e2033f074572bab1086cc63f4f0a30566df8f9f9e3cf5ea2eedb0b4c9011e528815221f63e9944d1c30b732438d49a01281200102794071b2df072c3418a9ff5e3231e6bb42f77edf19185b350baff4591e641a714fb2b8e483d94fde81a26e9d6c59a20b5025e01c4451294d870b52430893fc95717e653cc8d2d70645587597965b8100304fbc91e8ef1ef6fe547e03e8753e5549dcddd342e3fe73756d323617250cfd601ef003d3d6c27cca531236493cca2357d7a6f146b132572481ff8c993764291db55a7f4c4680c063966f7f34b40c60e529d2332f4d27dfe08c14daea2364f041d8ce950e5414951d615f4d9cb4c97366b72614b352c3bc695fa350010d9dbc03cfb33465931978b2592d4a83dd042219e31d20736687eefcfdac018fe9e6cd5d72d5cec15a45bff960345b561b844b1bcf83f4197c7ad85ff29121fc44d70f039821b2c59db4633dfe07398dfe15c41246c9aa5832addbaab3b0f1c88390ed23ac152cc2cd3275dbdd5cf5b1252f4380059bfe69d7e60aa345b4a61337c424c7806d3f416c9aa556be6cd1065629b73f53d6b0366f49a83b76d0cf617f77525808e95c8d09eb41b86ec07e8d438aa7e22b40c557768de1973e411bbbc0d50b2a24c37156d668686601452380d8d6ad7e2589695d3c22bf0093900a907ee2a005378a9635f385e84798bb95d369682a62eea35585d2b78573289f2a0793091d5e972c9707ef2ddeeafb0d708a451468d3409d50d6b3e88504c150351376d950a532453b8d279a1e1d24497ee3ef72e2d5ada3cc40f1eedf3b548aaaa9ff9b3e38513a967fb5729180735096f531f9c8821c853c3436351268b30d97c68503770b9009360577001354a5ffdda073acda4e45f2881c3914326f8dd5bf66341c56db33ec85d4d4c361a518b7cc44d7fa77cd510b2ae581583ecfa6b7bd554a2fbf54536637f28e6fa38906c53740a61d8b628fa0919f9bbe7c947827374dd4ef08d5dd180856fd81fa7ff78fa7db55247e0346dd9945d1dd6e221c09e5202e1cbaa2f7acf89e2251e8dd16e57eaedff149a2c9b43d27919d8c17c2233e83a7af9e14d17f66ba1a2080fd6642075e469d391d5bb1767d3fb65506ef78cfa0ee7a437fed5afaae03fd767d8b1078246f99476cf3f6e9b9a0de54be4873cc57ce7824a0bbe7b0765207e34f536b093a85560f23ce5981ff980b88f095283985e3be171698b9ba8011965d2ffd056875f6575aff4c6fe38699acf0f0e387cee473ce6fea10e61e906d49eda001d956de37e83cabce400536758a65df0fb21ebbb8a685413ec29aed7126437543521779c2f721607eaf2859d1df85472e48a8661d1af9a22c0c2ac8c153e8bea6fbe50abe30e5ac13d53cc452e6d15fc3c17c6498e313c2a48015a0cdd69657be05d0cd2a3ad31d796af22017b8a74ab66ef6eff8be5640d730b18421ebfee5763996a718ae04b912962895a4f9b7a8b71ed3893816b2d610c5b3c9977694b9dda00f219eddfc8be2ec35a1a6972b50073f8f74e5bc7e5251a1ce3d123022bdaa4633705d0c1067d0a0a2bdc904a00271390db1b5d0cb116ef79de7a4c31c02d777fa9736f17e33f1536e8bdcdb09ab6ec5f65a17c69e9ad85956d8307007cfb732d818337180f6ce8922fe12a1c1c979fb9dfd65b292223ce944ba923a94f713b9f59db466b7e9bade7f0798da8552c35576ff854b701dde9aca946e32004951daccc4b3d1d93497d1e0b7a44df873448a77b7f1e1e6ac2bd10d1a6dd2a790d1144007a9f4f9b33ae18c772c1e2f1c9747f60d0b0b701bfa74c8ac9830b02a28d9b45f715d06f28f750f582320572a7753beadec5a6f050db026fc988874876e6041a0ee1f8799cf7a9a02a83428e80a1ca969b0ef40b793ae8ddeacef9cc109f4981fd062a4ece398e030d3215760e972fea1585615c836dca03a6ade6106e72df7ac065854a7da8277b897634548b28a1ef31e0362cee136a3ff179595a3eb29039650dc7c8235b05e585b9ad0e846b3a912c832a96384ed5da540a7a0e038b50d65a39b0f3138354104489d218511ece66fed39e3f4dd8bf85cbc5343f0be08bdc54a7545d9657be897e87c5d18d03e5fa3ebe3134bd9067d1f14dbc428acd928ff8a9c100015fa6faea254ba16e4dc2a36a718bbea9ec6f33dedcf0dda5a5caebb3680995a299e1c6b543b42c47009af172d521ae948f0eccb3b7eb85c3bab481b9f842f4d03c36bb6b2871e6a511b5c49fa2450bc89bd096206eabcc2ae9e9986f5d8eb13296eaa9b40f191868aa44386504bd7ec236c20d49537c59d329b2eb677a7565ba3268f4ed3df198dd66b3914b3968de5b639699e82538900bf7d3464e824c62dafaccb71f541a55197ad24d2fca6340e126711faae1fe1945705dad0261116ba1536191a1b447c93bc7482200a9c6caf1295d65b6930af737a9e6e20ae85e50bb50bad5418ac9228763b2b5f8edda7ab7aa7d0de288d107ada3db209da37ece87abdf980faf1e13edfeb19921924fc76119955ba7b81b47ac6725f60bf527dbcfcd3bc2556141f15cc86e17cf6edc6cd998c6256a1e0859c120559eec87a4a5fb86aafe4055558e88a97d97111a1e9cf0a2b224ba4880b6c4e820f9c206995c13f5e455e2271d648b9c8dcc71362aa19a2dd06e1363c0772c3483175efcb312b24638dc659d7473ad6a58280c4ebe6c85340ca2d367d356588d82132799496d0885cc3a71377b7cc8c086ebaccdaf459ca5b3baaa569394db1b4106947b15b109ac8b8b5eb96e05975a032df41ac45e0431311ea7e782049438bc03cb038c38bcd358a4bfd3335cfb90a86a6d54bfb67f1efb273adba9ba820cd75ca357517f6a5cac6197112789ea5159ca6cab36e398c1de6fb410cae1cbf76ad5a27ea65dbf239298236cfb2158718bf0378df444971c9f6ca643be28869305bd914a42d4bd998f11df2e43cef390d525e8003be4423faabf13e0f9f667bd861b4c19f40041c9a90aa314b82aa9cac29fd179081891abbdb0a20699d2cf00de1cb1fef5be0310c0443172db1fce920ec219da943d7ae00a2067c10600d21e70fbb71015c489b98f5c12b99f1551c625972736ff89054ef3fe09f4d633a2861e064386ad5bcef4b6eca44d64d590659cfe0091cbf5445d0c9c1d61ddecdffba384572d13eac36b1647c2f1bc61e4c701825302faa81fa04af3965218715aa443891d2e15ab7bcb0d433320c8d4acbe6404276d635a0451d9bb8251c55d2d264fa10fc503655bda13364b3a800e60c702c32d05136e2cbe25c0603a1535cc0bb77f371153d22bd1ac4d80248be5fce3be588de4f52fc3f0a29b725f0d60249930b18c451f4dd7f001483839223f670333a9470cf4fe92fe2aa1f0a78de60877b2a2d0041b3dc5f2a346af933b0a65b8fc354cb5381ea89403de9519b1ece976de4be20086683fd39eb44d5cfcbd757d04dc23c6f86cbef65f808f9f684817841068f5f675a716649c904ab6d2854c132919b4bf8ec75441e01149722090ce2e26a0abeca529d0150fa7d4a378cd7a12b0a399e6cb1bb5049c9822007f12889c465476d424c69dde9d5e143f7311c0b1813caa0a4df54e5e869dcfafdc59aa737c45e4090d565e44e2daac7dfe74bb4e3e8dc44eb74cd66e1621f2fba411c45ca7efe9d96e94dcbcade7fe440744be64385347257d5faac12af6dd383704325484ed4fe83ddd202c7a4faeb03e15bca0bbe31137d2e1e9758b0d6a3454342ff1d8a79fbd03e92d7934571a50575d0b7a617a671a60f35793005fc9250eaeddcb6dacb6c85b0e009ec26aa4ba683e516950224ea7be12ef84fb7a23d8c9254b8b523c03a54d214f458f9b70e253fa87f222841ebfa8a57dcf77afd5af8ef23b322caa5e62d29f3bbb1f7306ed4884bbf0f64b37842d91cd478c12ad105322c8a160758d9fcb78f627883802dc0f4074329b27d928690f167da59f107a49b44dffcadd90bdee12277a277926128ec4525bf29c3b3d92cac7ac132c83b121b76b6f7ad850aee02921a9f9d62b3fef0062071bf0eaf3ec0046c56ef27e4f6a39d9d2a867bf90d2d70793a9a0a4ca476a8c88427418f68ff033966965232af73843f107a1dca67043a9d8992b2dab5c2abea7cb231c2df0ba7540a4931f7101a156ba8abbba336fc22e45a4fa2f0b1e8d4e45dfd25be23ecdcbbc73d92246d74f3df934ec1ba1bd24266dbdf7d6eed104a0ac6d5495070541f8953d23b9f9145504b3cf4f5b31b44448aa4dc71ddf4989075f5e6d8664f53b5bdcec30f23cc1c64e83f53b896bc0292054034dd8c5ade7b08ea9c929b96a56cf4b1b38360f93532818ee1482c1d3bb30929c0913f3d771832e2f069ab31ffbe9bca61c132553bee050d6628b6f6f09c37eb32ea33f99c4a39bb843421eafd46803e4a25e13fb388c3147c2f596b57221ca2c0280102d175da419f01944bd08f1840fe5fdcb7afd54d7c8e12ea98822f6fad931a25aaca12ade3411286b222b8cd750b566468515393647579677e9b5e59897ae05a282341f8b7d32da03ca90bfad4287b402f988cca752352ee3dad035950fca78636a67bb411ab5aae3544d8fd9c2e968674236ab2595b35d1898d69d3902f12b7be7dc7c19abaa9330df360eeef85362a764241a940c2901678fddfb6acbec6f382767dcff543e6669cbfe78c47c89989d3f3fdc82cfb7f5cf846a7a1edb82c7c9ae09569189b03903a50f9f3e0e21a55999d571b1216dea99df6822eb2eb599ac81fa7abcc9edd93ad038c51b87407a3fb82667459a12a78399cce5c74b9b5ab0f26a9334f38466185b1358f8d55a36ca4f97e2252cf5539069313aae2445bea4376028ba068d335210cd54beb841b28e16112f97476476d936b80b5aadbc0c1d7b31a0be7f5558ac0b8552e8aa11c51f9de0a4cab2f09ad943866d1da00f32520fd175c57c6a7b1a0acfda9446346eb9df67a3839b373587b1dfd43c353bf47f84a53fe02ec41ff85b7ed3a5715047a1e5bc132d3c6a921ecf554a3a9d7381377bd8f7fae94eac2d528850618b53ded651758b31f04bf0d0108d45872c9f6c8524a9d76d80b879855b33a081876a4722401824078a0c51e20fe057f7f0a7ea19c6a9c41162379d8f31f2e33f24fec2d4961e01db2b7202f0af14cc4fb485d37ce9deab9cbf2d86d0e4a7d90c86f7f0c433f1e504dbea5bf57b24f440ae13a76516b1e9e1962ce95b8b9557223f7d79f2478a332c78c611cf41f0a3632f6e71a95d33e3f184f59388ccb9a6c35163d2f6cab3090fac7df10771ad338e3802b1246971a6af63915b908712521c7782df9b3c06f76a033b2f54a73854210f5b270ef04a6736c00d343e629df8b0aa025cf6847ea9b1c2c1395023b4253ad81a312ebf93177e49f5a4be39e6ccb9a8f344fca0271ae48ebfad45fb3cc710dee2799ed531f161d5b5be38bc527bcadaf8e4c63bf568f113f761cfd5a4d7ce6264c615c80eb2fd9350fb67c175ea0777b2e70a11a038a2a2e2e63714629375db243f2f346e2532b082d444e4c89b68af8a0e13d0a61d406d7f6998707ccdea1c78ab23f37a3a336123c0196a7a5a307faa89d0f93725d60c5e43fc1da8817a53dc8f3288f1ca10ed55c4f8a9861f0c8aabc7b60a851ab6fed71653de02110e82790d87f9e61998c9688d605504409b3b2c4cc6f107ad3b2dde64dd85cbf43568a213da02ab6dcc8658bb8a790737524d70ef8ea464f580a5f604d265964f3342a04c5d209775eef4bbd452d9d7b264ce392354a69e8d481a04980c02c0a7aa2685359bb9559ee144267e0a0b9bd0a5711340d1297ae3daa935978abcf1d7a047765cbe35613685131e7a6c1a5ddbf5c493e2a08da6aa22cfb848417205046ea19aa999fc94e36deae62d9bc10aa6336c6f6f685cdbeae67ad9929f3acc70c3b08e0dda4c1e84927c87a27dea0ef136ce48a0f521fe8ba19948c0fad938d5b12b7a15b533575adaecbcb4043b65b6c98add9c65c20dc0a4bbbcfea41034167464d044b8dbe4ce77f716064f7af9b5a86a4aac594cb03c725203a7cd3af444f49bf46e2fa99a937c7e4e70190ddf9cab5962e337ce19f6eb9b7aaee028666eb343b76a47b6e0904872d24d3f745ba112383eccd53e855eb32d12aa67802de06cc2c688fdfbfe91ca32433c360e5fd4595787f5cf13fd3a31c501454d2b1a606599ab191c9aeee22195c500c9f7a9c9b85fa040a3a8319c2b20f4fbfa650f9fe6148d4f686c052b2488a3a42969a6ed6ae84e982a05a7961db798516e693684f1446364c67165565a06f892d83d0bd11ea4d6d8ac7df50b8fcb1b76a4a8d8dc767198f16bcdf5ecffcb2c62314988ad7753160cb5e022d0927e21585abe42e3928d1fe3b62572173e0993d23c1bb92958cad8c25bde50c38bb08cc3e4e61e1bd0783aef1ba604173ec87771681cab07b6d209fffbb279729e959810f822dbf155abe89cf02a48f4e80e94a552edf3633d7e37def7bc78f41aafa58ab8e8ba2b0239f800e3cd3d838d25b16f6cfb782bacb723d0a21857d4612b80942bce5c37b91a2bacc9ecd4d519d5e0ce494156380845897ea4d3af03b81c4695627ed25a6c0ae8884c8d59a8a84e4c2f04f050e2b06bb8600fdda43e94dd69a1945871f98e0b19f42173b0eb40038d5bcd27032b83d7f50b168f50e090e7a5d59f6b792feb36f38a9f84983dfa322025d4712ae5342ee8fe125536fe7c1dde85e113da36a81ebe70046db58e57c66c58dbf18d0dcb7dfde01a8a68e142ea4164032c33430dc4cadb30723f60920131f7330561b451ff1154f08d4d3624196924834d4032545384deb1c100e52b4a1de8eeca549746314184a9a8d78f4d13123c3e5d730f21710c3f211a9dc6ee9d6aee6a714332103195ac1d2edbcef97578329afaf2ebaceade5cc9213ea8cda4a024a574f71ace2c4a5bb89bdb1a5ece997d9f5ac71445bfea1618afb0ac6f0dca4e0e2d9a3459165de47b6a2eeb6728d3782289e3a151a5aaa6735eab1aef97c09baa7abe5d83c9e82c512bdedfaf0dcacad7e36884ef7e2bb65c83317f90c88b0bccbd6bd510333756faf7b1737fa31bbfb6a0837328da049fea7b3f56b01a4ab7d0f33acf1fdb6c482cb3a362c54d98f3ffc6b6126db41df38e270391e3abe789b62fdf1b7cb28e989bc805156116534f312001c519d598e4fff222b40e370859de0d3d0c0fc66df1f8f376cc5a0b060ae9805fcf64962a06c2803327206052ff808779507a73dfc3136d0826bf4a1bfdea7d005ebb05d5e7ecc975b57a1b31a1f67fb7df40378b54a0805d43066a612c9e69775e75c4f446c462c85d7b377c116808bdf61d3d0b227e8d4b2b0ee5e520cc4c3f4ea794c9d324912c070f9f0869046b149039acc1191a6bb704a3218170087cf78abe1bc689db5ceead62ef462fa7228fc107b6490a0a722e6cef9d259332b1b4ef0b59d97c9425193fafc9927b756e1d18938495835b777483c5daf26b772e299327d4cfc5dea7fa1c8f9fd5baec5b37b759c156258864a72dfd8ad8b5a6b893df68d91db7087192842d5bf5a4dc8400c7b4b2de63885a3a4558e1bffe71596364f342a57448133b76e97c7c7fcc77ddd13563f1322357a3afca4190712ec3a96ebbef44233905d0894d19453763a2001d549af07ad515fdc1bf942c0b7e9a5d6905ded52bb4ca6e1555c29fab0b9299e9399c547aab1d98015f5cb7fca2d05892d0f512094a8fbc2b9e65bf5cb75a296553d9049d4a812085eaba02e031d87421f288e206526ce405749edca2c3c1ef25a89933d80fb13000b86eff45be6278786e1d38484915117fe1d37569f002e7534b615f16073cfaae15cde9708ae1490a1ebda49caac4ac56b952a32f8737bd80a0fb64044e93ce906550665ae0b92c32a937e7677bfe13f799f08610ac901883f96ddd423b98d3d5e8ca75dd274b1c27ae341fe6d6da8a39a608f35fe4be0cb997022e3697894c7e29602a608c251a208fe349fc4e90d13c8cdf350cfc2e1cac8c85ea58a9691acbce37377dcd8d366ff7fc0eb4c7370390382c424bc9a327f57b31bc24d15592b171cb7ace3b7073a9e1f06242f303b156bf526d21d4ac9e70df302c2c947e94cf18bcb542da547d70270c3b17f35f107972ba6687491c77e794b18c2275976ddc76e228eff6ceb9bed92d948487b4803ee88f848caa8253ef750550e55f1de11f6111aa2bf7b3c26df4c5ef93f2b2851c3bd57bd293b1f8f8bee26e67e46fd46bb7065cc7a71719d1c75d8ac7655f324ab6822d5ba9e19ab409aba5d05f3baa4c3aca6e6ba71ca128e2b34f1c0cd66c4e23abb29b0fd89bd075533e70feaa9413be74edc50329d219217c59bf186510c0778944eb19904b3491868a520fe0d679494b173944fef351790a11da16c6913b3c1ad5200ec49577116cdd35e6645f7981e687a6f2d60705a70ed1fe8507bc0d2dc6264f191b4831eaae96ae38ae516f63558b77dc73561251ea00959a4d6877487a8b5cb18cf384e2ceec28dd51b6ef99834421dc3da69a8c2b61409d714bdc3bf16ab7d1b84dbb169129d581394b7b805f6d7f8c0cf023d80f890f75f5931e85af4a10643fa5b17fc9239ef8637b1327346f80431c7bae89f745cffd0e674126773b2fa9f5b3dc67a64327f487eae98eb366854592fd08c6e30a1b423dffc572d8f616896ab5fa6f940c772874de6e207a9bc94d553149c4ea016f6d6e9372dd3fb1fdc815fab4341d67d8bb8b3ff9a8efc5cfa8f791019d74c7c79740538e29f50712079cab2a76f487c4265c12cfff9d589c2fa6e2c3babb913ce2912ed3fa3c9f5e7e0d12b8095906840388e6aefd54b199e5564f0a78c27c997c7eeec40c8ea2c953a0ddf94118689b59993e7f03f70aa212001781cad88132d21e210b4bbf1b9b03916356b223a326a84a13efed6ae4d66a68be640db97be332a56df3b63dd95b3d6c72366dac1c0ba2c485b56a20fdf7a03433efb8bac11a5dfca55913d7eaf71bd5fa4243b0a9f8d7e72774ac83563df157199d98eab919f4f48e614ff26a2399921491820a748646ba00e81cab28541df6e6d7680d202dfd97733ab4ccb8a4578f6153d1a5ba90a015f3282137d5020128f62f2e5f604f64c8693460700fce86e0d59574c486082b2e754a161a81f75a4018c34114ab1a0cee07eeeb6a11824018977d2030d2539fa3f0e384fbed102ad21895dbface636a8d23375ecb4a25629c09ff9a27554124d0257c73f28f47926ab7923b7b041046d666b85d53223c4296d6f550db9a9982210fe5a1bdb62f85ce73578ad284999610c5b75cf6f7a2995985cc1a0363735ba485a31fad75fe75c237c6718d324412101caee0e0fb2429ac26d38e764a82f9e1175167e318e13a45c589d6a6fb39908db5fcc758a2c3404c001376f870efc0b3d171862c0e25b0cb849818b3333603bef9806d6217497f4f2ea2431aa8a675528afdad97242422b591f6677b5ba7d35058b915af0d4251829c2dfead02156619776d3279155675d2e444833d7790c98ecb2e5ccfebf2c6ee7b9077111723a3e9b628fab08662e4d7e38b0a77675f07bb706a7f8d598ca7c5480dbffe196973d8e02a0fe2b97c07802ace3cb4922c43bf84c22c892ddd3a5fdb820d4867897099868837a3db1e0d3be3dcc456525a29f2244dec7fc3fc3eca865a64f7b8d11e321b7e9939fe17f68dbc669dfa5c1ea1f17ef94e7938989e542cc9be6b8aef99bc22b398c7b7aa83422e0f7a3f0bf2c78f6166bc014671a899c98c7460d89ca70f79e4cd860be3710f06fb9e3a6b9dba0aec904fb2b2be753470e8ca975ed56d8be0825cf996d4bb0140af17806f641595ff2a223e7317c26f49acc5ef6b0de111bc7a8319d7b0a1a24fbb4d444d34883ea0b74ee19eb512d3051f99d444e34e86fd3391a727d337a2098561a9fa46cae3dc7452e52f3c45bb3feea2bfaf1116ace9b7d690f56b66d9fbca8614e72fb7cb152cbd1fffcdc468fae2a2775ece03b84b652b4cc6afe3f8153f938aefa0da6faf826f3f75058918e052645b2a14c5c964e9e291faad521ce7309cc3ffff3c884f031cc5c37b54f776b37b084f71659bf4140608692f64c76df15e2f8ac5006f62cac5b9547f3cc49511559d20419716709205f079eb586e58251e60fd10b88836001af91d275fef49b844b681e96fae9998ef27a049b361c83bb3a9e10f872b97bdc3bcd617b2d6616f4280353d7a21bc0762fc3af1a8c7a0f9186c1fed1763e5efe321dabca9f472ceb8fcf9cfa74fbf8eed8c67f90345ee3ca051f11d8274f6ca24a5bcde7f2a7649b34704ea6d7bf14480e53b9c6f67322f206541e54d22751ebb0370b3c33ec865f2dc6cc151d4a117554e8b4544fdf20419f2ad7e2454ef70c84273875fa3b77fdf6239d06c388ccfadb9b5e53bbcd427ef73b610d826804d2df340df150e127c4bfb38acef077b32f533ac3e2d5b5ce6d2b9b13e10fa1f68d51c9ac2fb687918540187615f2b7163278aebe17f1047b14560c200ba0e0ed3e7ba1a610e48b664480bbcc8ec330fc83dd2482d25d9f46fe1dc3000fe6ab97f64c06b0c5bc79da62140fa750b3d1867c41c179f8341f910a728229b65cd2f8997a8dabc7c01c3197fa3abccf4ab46ebc243323ed5ce4d4608612018d183dff93f83d6aae905742d890bc86d45fd8a6a6ea6d468e58988e798a087f5f243fe5438fc8989ca27465435adfa0291b538175a80b890618caa15710b8ec593fe8351d03ce02b84f136553221f136389e3ce896985d1d4845fe6f34dca17ea8a73370505d41882453990ae0584d6d6d415464fbf4423ab59d1e3832f42370d31c56e289315c0f208c3db29ea20310a95d1203fb8237d5cf0a0388c04a3999fdc5d922af586320b4a106dacf3ac00b4c0045524c12dd28f24a28bbd0422040832b9193a4fd15beaccdbe983ab58123e0ddff96c9722f84920bc607412ee41b7a63adff01e78b13b670a70b63bf3de13209209f1d1808943b01c5b0aed43f10db521c5c02f1b29b13dfc2164799b4fcd38a1b22cc3df557ae4a397e075949045dce761e58aff0619b6343f9c80b87d648f6c1194e02c60205cf633b6e9305446c6ab7d4010283b9ed59851813d0fdd23eebc2440409df9f5c8cf52ad1b94977d5795ee484fff7618acb7ea7c5dc1adb4766b69dc41424dae82fc7b0cc7116c4ee2dc7ad1cae78b9cbaef6d9247724d6466301440236116c9ea9e51a653c477c5fe12df00aec7a65b5732801b4c49ec9bca1471dc8215fe1b5dcf39f3fca2e968faa0a74b0e8f0aaac8aa555bfdd448bd54c50fcb1a5ef407c93c707e7d607e40cb2f2030822353116b4fbc93c8a329557665eed5c2f2ed97e119fb0c6bde99e4955363e48e18ddb8c55f9259908029bdde7f61100743e62d1e920a2322de727019a6454f4321c297da43ba3f394625d24e0c4e7875f60ccaaeb94aedada2ce352066730cd4d1417079e1c89cc02bdc425e6b052db014aef3938bd8765c1ccb8add104c2b9c653a9f74d90b971d42b6e64a19853537d96aca4a584f12ddf292459be49d843df366d6594960d7752a5108fd95defa95d408adf6ce14dc8e2767d306f9f65269870aff8dd808ce77a47bf40b9b8b78b7a86e0590c0093dca67dc39cf6a0acd82e4848b1decbae46f528cd73600ff3ff908850f4fda564d06eeca77012bb014d4bf6be61a64f3b497d54fe464051e97960806966416fae789019db298548f915eee7cc302975290de4c59bf2299c633340c2dc5ec1947380d12c7a4780247f2e122a51c9394d366f2df8cc97a147de84757f6037d907a212a5f8e3f52bb38af938f7f3751e05e6938f870bf8b42404c6de35b08e532a65c7611f9d53a889918b7aaba2a0743d885093c6edc330bf99b096cfc489bebc0261227517350ed84862877b9e510f7ddfa79aea4da09392c7690da92ac81cdc8be4448dfa749558b4f951bb020ec324613a9c3a75945b66fdfcb3b049cef73ac2592de511f753d509807a468b10fbc33f9e3f4b718c325a9fce88ad0a35b49135b6434c246ffc72f1c038a3500d74c0523d2441c86ed7b60a6285b36a54cd5943a564b85cb19c6e43330682d9681609ca2846e00b98aac1f126dae1bf3326aa9ca5a1318ba9422e815834217b4628ce95bbd5f98d327d991df02fdba722a379296491b0e71223e4be572c90a1748e0dd38255458a6b3a8f1633f716dcc2e166b8663592ce06fa22980eb8fa7460e4af649f398e4a746b3d5170dcd2b8ba6d96eb2fb1cac639ddb597d0c175658b8fb2141eeaf3d784ccc6beff26f37d4b6913a0d98c569b921db39b636b4560e96ce65120a21b84499f2dab79a2f36b2ee2ca326a41c29300afce1880fb5a72af28eb6a14b2998c4cb9ee72d92d9038aaeb1b840f60cf626cdd5b9d11965e7fa3d6fea0aaca3bfa10252f46956330dc140f53f017836867e8161af5c50468157dd170bf96e4ef7f7392a5511b9aa71de244dfecf50f1919582b9d00717f52be7b1cc0566f8e0415e421bc875e18c9e4d6cddb91794013e553d86ebe943fd250f8597615b7bd29446581000df7518a00f19298051ba3352daf097951e5e4140fa67601be0cfefde7c1a8ae5d425f69982fe11cfe40e783a25242fb392c0b78674ab4b856111fa03cbe09330075168733ee297b9a02b35b0eea0f31f040824b4d05b895d7724ff9a6ade3a403f181a262615857b6c1bb670d07a7f9403ad9cf85dbb1ff1988ac85a75e79dd6e36dd8e727ce59ca53cf88bdd37f7df3867876e4e9b4a5a6615e2237c3915aefe68b3ce30477377fcf78fb883791be9a08528cb43ea712702a263b214449724b2ebd245783ee6bc7074674968b6c94ddbe195dbe026964e2b3588831ea96f91250e533f706215d22bb69170cbf5020d0e83c0c83446cb47f32af48cfead6cb8d359858e29813107d1ef3cc35546e68308944a225905fa9b39d9e963a394d5b589f2980ad6063bff09f60ac8ee409c649f8336e2ddd3cc98d3669692f3fda390dadc9be36a01375a452c2e0146dba939e972a3cdc2dfcb9b7db7b186f9c6bb9412eeb5d01f12c9c2aa31f4e4d4147a86eeadd4a5c0ddc431394683dd5f9e24d36c6c90d9773d46705a837efc025878c0ac45e7419750a525a528d24819df4d8ed7c2783a0ed04f89ddff6e927a89541b7cdb1fc5f1748c3a48fc8ef0a395fa6893ff9c583b16d91efa0c7ed96bfed2acfd2517c26c1799c3e3592e28509f6ca382969e05ad87457fd8b1d60a30734ff459ba886b3596c5e9297210b1dd67b58f11b0163286a0573a1e39f35802a97964ac1a400d06cb0ac2270d89ae92b3cb6be8a21cb13a61253fc7e4a8d22782df94b7882dea41608f08711eb203653e2f6a5f3e7bd34ba109099d21b61df15fcfe0dea72a003125b1eddb8a2eda128d137eb52ed48547435ae88988e75846868c2b9a7bd96debc333b90f92da	\N
\.


--
-- Data for Name: replicas; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.replicas (id, address, beat) FROM stdin;
\.


--
-- Data for Name: revisions; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.revisions (latest, forgotten) FROM stdin;
8	0
\.


--
-- Data for Name: settings; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.settings (name, value) FROM stdin;
authority	dG93bGluZS1zZWFsZWQtMQo2VlRvGl0EpS8nfww7WXnLneFxRpB6JZh97NLW5T5RCWnqEsNTgEGQwxRKLUJZw3RC+9t1ofZIBJx2VDd6EJHmPBjhIiVnVFuI6+PeJpBQ25Np54JC49o045rCTtUj8MXfITGD4Ss2w1TIM0WaU1wHOSi2uDx6PYWIFu9Kg89e4ovl9mdmcziIFnUX2CUgBEr75qkmv4Xi4fBy/HxVOo9zmXYooCjYNVQ1XHfjOVDnuHg/zF+Wddy9aIAD3k1nGrPhMi1T8QwYdqgt5dFEVL7zLUQ7ubDSJC8yvHs1Y+rYb/JY9aHIpOsQg9RaJvJ8A2aDCbRLccwE7XIpGqEcQnptAAr05mNSBULiLmLuiUjeYfJB0gj/ga8HH9ZWG7MjnCqcqm9zNhjZIgQLJNwD56SJmIHvGB0hkFlt42/6k8Zz3Mdrm9UlOEVNeq5rH32ZWPJXKrfnaQbSeiwP1ODYofubHxjB9HrKCXiFq3zsLuK1+5JlGHcDgJwwF0mGo8CFR6iZJ4jIZBBaMlPQd+qEV25/POys+XxMpOEj5NUk9AB0TY/Vvrm72QENrRdYUwS8fcc7OCLpB+7n11wCN5dZweE2x9NCwBnGozB4NFIY1jvfoqyUdhEkZB4E3ags4Rw/EojEQlAwdvVEw0L/ckJZtPWTwruGBQl/jP2wvOS121JhvP2rREkGcX+FQanYJ43IAIO1GOR+Ue6wjshM5UI8UwiElC8ECOrJ5DSxwTqUXeVp2PmG3ihXeCmHrihl/Fgty+qiQiEOpbDK3Ol9SZwswm/NCYL3AmaGsDKMVMy2JVMeH+ntsV+ek++NwbqHJ8noeFoNWR97I4j1fkTioC/W36mTF5+QtZA7RkoB2DLDO8+mMYkhjWte6y6U0bGHykeuHk9bb1YlkU4ZHZ4v3KrR3AIVkfIiHn1mzWm9qf4n26BK5GmtW/9SCEMeP4JKGaaJEOMIQP551/Xq3ymaPje+7A8Xzuwh6vyKnV/B9a4rQJVr0pVEf8KQx40g+mU76cq4Il/h9jzUi47FkVJFVfT1DwFr4QsdrPQW/+Z4lpJIrT649l2n4trNcGir6cgwjUOz67uEP0HIT7kB7S1DI5zSjswaEyHn6DxpJOGS3EYdT5O7NAxJad7xQOr/sS5Q/2ggrQQKRif5P2Q+6MSspBJLXa+b/xk/xVwZ9cMMJRvgH6bsfEDDmEhGlVtzNIYS7KdT/mk0EVadUeo91GlvKKicgybAFm9AoNFA8Fx5sJPVruP41Z48hts8KbfBY8YmZ2KQ/+lhI0xyNelHu3SrW8yEnE8eXOd7Qcl/+X0y3kunkS7p3n8yAVuaePM7sRRJbZEKLQ5vb86WBlu41Kx1tqK3uUDIqSzibO69Gxn+Jc9sPw2/9B7/+j1l81U1k11NEMXK+RF5fQfQWTd2MckboG2ysNqwkzlApzczFBSpEu5omtKklhu3mQkfplYklx3TupI9sJDQb6kUr/TolzW7+qqj22QmcHyq7aUrLdRWjXurTrAi6hKQ9dzpdTOHpFfZMd+9CsOdn8ANqoGih0CTQbztj2+Dlg/3c7RwaHKMmNpJXuA/id7r3ChjkIc80SyZ4/w7+ppclz7oh6D7xABNG52yNT+KpHuHz9awbA0MJFosxlzUaKXffiyXrsENcq/UCfFrYwgOvGqANePSbHJwoGCWBFzIg8qB5Hy313wmmqZbUBzFRggsiVL/aOV7dfFarp0IkTiDGlrXsLVRrxZkLn+RQqFe+GpEf+1DjYcVithXkXz5VfSpxvgLS5lTdceokfoPuPr/3Mn4p9Vr/EIw5gXF8AYlpRwSWKtNvnTWmkN/XjkosWhXJqRKlOcuLdJhCZysPvXx9zbJGnqKsW02TJ+PGYXsy7br6FgBOFqJAIIhwQcDxNJNevihteGVeaaAprrBh3wldICuxONB5gdWEBqS7cKq0DK1BI4QG3AFlkZC76IZdUYDB7ieTK8i1ptr1kcjQbDizEYfIn5qxFsVPQPgXsN2Z4Qq6UkliLcKCK0meLuCUZYVHzivIm0eFZU9j3LfomW5WDCrwC8wkW77ZrHXLaIMDAkfg2z7ai629bjjMCHdNoMHnHNKswmLzvSis+WHO//695tFqzNiE1sD9AvCQVtE2Q5jBLYza5YcVPtr066pxxGSMlTrT7RCZmrKIcy/OSx9pu84lDUx9A1Xs8/oMIjF6OwK8Bf63U9PQ8SCGQFUpL0QdzHlLlVeQDNqf7t055bUdZ+w0MxFHLWG0q0KB8CCq+lB+aS5/MKjW67IVPFgdTxkXNEcUX7e91+T4iQnKouHCAXraRBJPIHt0gNMJKjU4Qw2RIpWY/sDMY9tcgca4QQYNpbCChpksf0o/Co8/eG9aAnh4/oCpC+e1hox9Ai0rTjHIYgkpmb12BwsLVfmH3/kmzVggrfipauKAnNlVNnqJ4rOPFm9eJm72cufplauaeqvgAJf7u4/yHFWIlrA4mjdFyB/EdzJhKExoH+9Kt2MiH8K6i2eCG1urRuahshvlZLNwxwbX6buErpiVunFNJ8x7ybfWa/gx3OHhr2yT05Iu80OrNAmUslpQGZxanwcO+IAiqJwTBoigkL2mQn4jb8NpwUIUmCn6IwyI84ZzrUH3HUb/spBItQaIptMIP20jzBDrHiTls37d2IefV2UIVYVsXHLoVW2B2FKyVGYZ2EgqKUSyQmDWJGTe6hrEg8SNJuhxp9zpTzz7e4HmTN2z6hR6gXb9pNbYdt7NYjA/cLM/pbuHD45wD+5YKU4RuELyCPDDhDRJKtElU/Yt8H1LF5LJm8sRKJI0RJLtCpWUUwmhXy71m1Qg9vwyRodxiifUDomaTTn/UTMgIZpBgNg16j99uenKx28+wekIUT8W8rJAxhoauU0LWDmW1Pr9qb2dDbOsXkpTGUa9vnBgxqPRBca+GQWmSU/F1YvIpQCxxlPrKrV1H3NLKcgEFyqHCa+ExIo5BUhmAWsjyCnaBt6IYrt77doBn8Pdvn+mGYUxJIsXvu1jZYfeKKyZJKvhqUvEeSqnzUpN/dJBY1fH+cJMpVmXTqP908vOwhhrLmv9Hd0XWPISCnCIQjcaVzIygZhL7v5lRNMfnHUWY3dD6FzwFZkkbWmPyhSJjDsr27/MgdH/DpXg58JugheiYw4vy+FBHv1brpa5/eG5oUjuWf5IHDe2dU/4vbbZi6fMkQ/+06xqXuqTKZ6Hp2wxyNwVEsD5Tn1nfP2lOZ+kqi4yDRSes1PIECPkyLwyRHpw4BXsEsTCSw+8ZL6OCE5K4nEM5TtqBn0JkUdLQIYa1YJl4r1+NG/YT17M0I//z1HF00BXtpY8Y2rsY6HZsNOZwFNGFfL2qF330/sLW6iT6j1K8rrYSrpRYEPAvtgCAfrf9Wutq2AWzqp1lhCbrUtAfGXP0gxTGyOtOrO59g9yvtXH74ZeDL3ZNsx97zrPOcd9XXNlynHFYW8MH0MZGlWsIkVbaaeb+Wl3qTF4Yv9QhJTIIwCgKbU+3b0hatvn68spiGS7l+yij3BDO/wJnoE3OuNDwKPSW7ro7QmQhXlDjBF8pMx7r9QQWi6MDxOqCa10aTuydOudmjInlHrIzWoUHTllQgfnCXqTPytu0zfMpuyxypPFaXFA1ewVNM1XeVD56GkORkqdT3YIkAWOus2uZ3Euns36Kq+6dXZ+JZLI6OwXLxBK3On/dXiUEhc+U0EHDr2yCi5JtNsLJzBW9EmOTPLs9sNS6J/w0SM2QkI6ZtB0ZM3IEw0iMQm
admin-token	dG93bGluZS1zZWFsZWQtMQrcci9tCt+0ksdyqPgerLBYfCKDyuRVDMIh5/9loGVgGJn5vmD6wGPn+6zhCX6HWgq2heblKJU2VD63dLHKtisLNj7/eGpuETnDa+/9EGz0NEFR5td1ejHYeVIxXq8hacLEOrKwdFJEIOtsppEosLbZV2Xd+eCx4Q==
\.


--
-- Data for Name: tokens; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.tokens (id, digest, group_names, clusters, hub_role, created, expires, name, created_by, issuer, user_name, parent, session) FROM stdin;
d9edb692c6019f20	bcd1ef4b5f8998a9fea8a136e7ae2657d10b572779dacdf9f9917b53053da9db	["towline:deployers"]	["prod"]	null	1798592312939	4952192312939	nightly	towline:token:f052d58b18bbf3a6	\N	\N	\N	null
f478d6f0a5d1346b	a050f268151d2fb0a2ee87dde224a8d1cf7b7054bef5cf2369bc60064e494514	[]	[]	"viewer"	1798592313010	\N	auditor	towline:token:f052d58b18bbf3a6	\N	\N	\N	null
d0fd3fd97a27b287	1049eed1dd1e1f7185f4995e79e3f2f4f4efd025c9ceac56b5f09f21a46ed5ea	["towline:admins"]	["dev"]	null	1798592305736	\N	\N	towline:token:f052d58b18bbf3a6	\N	\N	\N	null
f052d58b18bbf3a6	3bdece68d2c8fd6c66460c2c93b26208731f0cf489baa62bc36c8aa9b1960ffc	["towline:admins"]	null	"administrator"	1798592292923	\N	admin.yaml	\N	\N	\N	\N	null
62dad6f052c338d1	ba6c668686501abdbc8966f8e5bea78b31e3b4476ba67de922e6e347ccb18672	["towline:admins"]	null	"administrator"	1798592363319	\N	admin.yaml	\N	\N	\N	\N	null
\.


--
-- Name: addon_reports addon_reports_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.addon_reports
    ADD CONSTRAINT addon_reports_pkey PRIMARY KEY (cluster_id);


--
-- Name: addon_sources addon_sources_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.addon_sources
    ADD CONSTRAINT addon_sources_pkey PRIMARY KEY (name);


--
-- Name: agents agents_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.agents
    ADD CONSTRAINT agents_pkey PRIMARY KEY (id);


--
-- Name: audit audit_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);


--
-- Name: clusters clusters_name_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.clusters
    ADD CONSTRAINT clusters_name_key UNIQUE (name);


--
-- Name: clusters clusters_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.clusters
    ADD CONSTRAINT clusters_pkey PRIMARY KEY (id);


--
-- Name: extension_reports extension_reports_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.extension_reports
    ADD CONSTRAINT extension_reports_pkey PRIMARY KEY (name);


--
-- Name: join_tokens join_tokens_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.join_tokens
    ADD CONSTRAINT join_tokens_pkey PRIMARY KEY (id);


--
-- Name: leases leases_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (link_id);


--
-- Name: migrations migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);


--
-- Name: objects objects_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.objects
    ADD CONSTRAINT objects_pkey PRIMARY KEY (id);


--
-- Name: planes planes_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.planes
    ADD CONSTRAINT planes_pkey PRIMARY KEY (cluster_id);


--
-- Name: replicas replicas_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.replicas
    ADD CONSTRAINT replicas_pkey PRIMARY KEY (id);


--
-- Name: settings settings_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);


--
-- Name: tokens tokens_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (id);


--
-- Name: agents_by_cluster; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX agents_by_cluster ON public.agents USING btree (cluster_id);


--
-- Name: audit_by_time; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX audit_by_time ON public.audit USING btree (latest, id, strangers, bytes, earliest);


--
-- Name: changes_by_revision; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX changes_by_revision ON public.changes USING btree (revision);


--
-- Name: join_tokens_by_cluster; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX join_tokens_by_cluster ON public.join_tokens USING btree (cluster_id);


--
-- Name: leases_by_cluster; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX leases_by_cluster ON public.leases USING btree (cluster_id);


--
-- Name: leases_by_replica; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX leases_by_replica ON public.leases USING btree (replica_id);


--
-- Name: addon_reports addon_reports_cluster_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.addon_reports
    ADD CONSTRAINT addon_reports_cluster_id_fkey FOREIGN KEY (cluster_id) REFERENCES public.clusters(id) ON DELETE CASCADE;


--
-- Name: agents agents_cluster_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.agents
    ADD CONSTRAINT agents_cluster_id_fkey FOREIGN KEY (cluster_id) REFERENCES public.clusters(id) ON DELETE CASCADE;


--
-- Name: join_tokens join_tokens_cluster_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.join_tokens
    ADD CONSTRAINT join_tokens_cluster_id_fkey FOREIGN KEY (cluster_id) REFERENCES public.clusters(id) ON DELETE CASCADE;


--
-- Name: leases leases_cluster_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.leases
    ADD CONSTRAINT leases_cluster_id_fkey FOREIGN KEY (cluster_id) REFERENCES public.clusters(id) ON DELETE CASCADE;


--
-- Name: leases leases_replica_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.leases
    ADD CONSTRAINT leases_replica_id_fkey FOREIGN KEY (replica_id) REFERENCES public.replicas(id) ON DELETE CASCADE;


--
-- Name: planes planes_cluster_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.planes
    ADD CONSTRAINT planes_cluster_id_fkey FOREIGN KEY (cluster_id) REFERENCES public.clusters(id) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--

\unrestrict VoVlEVCJMiPePQrwTLe6eYAsbbmDI2ljWejDYAYcKf1RQXp4umttR5AEXf0q0EP

