BEGIN TRANSACTION;
CREATE TABLE mas_background_turns (
            id TEXT PRIMARY KEY, agent TEXT NOT NULL, session TEXT NOT NULL, answer TEXT NOT NULL,
            attempts BIGINT NOT NULL DEFAULT 0, text_seq BIGINT NOT NULL DEFAULT 0, text TEXT NOT NULL DEFAULT ''
        );
INSERT INTO "mas_background_turns" VALUES('3f0c','clerk','report','["5d41402abc4b2a76", {"decision": "approve", "reason": ""}, null]',0,0,'');
CREATE TABLE mas_cancellations (session TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL);
INSERT INTO "mas_cancellations" VALUES('other',0.0);
CREATE TABLE mas_request_keys (
            key TEXT PRIMARY KEY, body TEXT NOT NULL, run TEXT NOT NULL, session TEXT NOT NULL, seal TEXT NOT NULL,
            expires DOUBLE PRECISION NOT NULL
        );
INSERT INTO "mas_request_keys" VALUES('a1','b2','3f0c','report','c3',32503680000.0);
CREATE TABLE mas_schemas (name TEXT PRIMARY KEY, version BIGINT NOT NULL);
INSERT INTO "mas_schemas" VALUES('server',1);
CREATE TABLE mas_webhooks (
            id TEXT PRIMARY KEY, agent TEXT NOT NULL, body TEXT NOT NULL, attempts BIGINT NOT NULL,
            due DOUBLE PRECISION, expires DOUBLE PRECISION NOT NULL
        );
INSERT INTO "mas_webhooks" VALUES('msg_1','clerk','{"type": "turn.ended", "timestamp": "2026-12-30T09:41:07.210Z", "data": {"agent": "clerk", "session": "earlier", "user": null, "status": "ok"}}',1,0.0,32503680000.0);
CREATE INDEX mas_background_turns_session ON mas_background_turns (session);
CREATE INDEX mas_request_keys_expires ON mas_request_keys (expires);
CREATE INDEX mas_webhooks_due ON mas_webhooks (due)
        ;
COMMIT;
