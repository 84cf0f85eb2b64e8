BEGIN TRANSACTION;
CREATE TABLE mas_journals (
        file TEXT PRIMARY KEY, version TEXT NOT NULL, seal TEXT NOT NULL, read_to BIGINT NOT NULL
    );
INSERT INTO "mas_journals" VALUES('old.jsonl','10769 1798600000000000000','16ac4e62418e8136',10769);
CREATE TABLE mas_schemas (name TEXT PRIMARY KEY, version BIGINT NOT NULL);
INSERT INTO "mas_schemas" VALUES('index',1);
CREATE TABLE mas_sessions (
        name TEXT PRIMARY KEY, is_named BIGINT NOT NULL, updated DOUBLE PRECISION NOT NULL, agent TEXT NOT NULL,
        user_id TEXT, status TEXT NOT NULL, approval_id TEXT, keep_days DOUBLE PRECISION, summary TEXT NOT NULL
    );
INSERT INTO "mas_sessions" VALUES('old',1,1798600000.0,'clerk',NULL,'suspended','2cd9d8934e83e8a0',NULL,'{"name":"old","is_named":true,"folder":"/project","updated":1798600000.0,"agent":"clerk","user":null,"status":"suspended","turns":2,"first_query":"first","query":"second","trace_id":"f62247a9a01e52cebd746d7bf8d27672","engine":"local","keep_days":null,"timestamp":"2026-12-25T08:37:54.662Z","pending":{"turn2/2.1/1!1:hitl_on_tool":{"agent":"clerk","id":"turn2/2.1/1!1:hitl_on_tool","about":"tool_call","rule":"hitl_on_tool","reason":"","tool":"note","args":{"text":"a"},"digest":"232f7bfab1357a6555b262356a1fcffa2bb03a6a9b9b63eb27304a6150c15f4e"}},"was_reset":false}');
CREATE INDEX mas_sessions_by_time ON mas_sessions (updated, name, agent, is_named, status);
CREATE INDEX mas_sessions_by_status ON mas_sessions (status, updated, name, agent, user_id);
CREATE INDEX mas_sessions_by_user ON mas_sessions (user_id, updated, name, agent, status);
CREATE INDEX mas_sessions_by_approval ON mas_sessions (approval_id) WHERE approval_id IS NOT NULL;
COMMIT;
