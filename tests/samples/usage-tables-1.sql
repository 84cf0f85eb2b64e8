BEGIN TRANSACTION;
CREATE TABLE mas_schemas (name TEXT PRIMARY KEY, version BIGINT NOT NULL);
INSERT INTO "mas_schemas" VALUES('usage',1);
CREATE TABLE mas_usage (
        user_key TEXT NOT NULL, day TEXT NOT NULL, entry TEXT NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
        user_id TEXT, llm_calls BIGINT NOT NULL, unpriced_calls BIGINT NOT NULL, input_tokens BIGINT NOT NULL,
        cached_input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL, cost_usd DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (user_key, day, entry, agent, model)
    );
INSERT INTO "mas_usage" VALUES('cd459debcce74e8a213f00f70745f9b4','2020-02-28','clerk','clerk','gpt-4o','ana',1,0,1000,0,100,0.0035);
INSERT INTO "mas_usage" VALUES('74234e98afe7498fb5daf1f36ac2d78a','2020-03-01','clerk','clerk','home-made',NULL,1,1,50,20,5,0.0);
CREATE TABLE mas_usage_calls (id TEXT PRIMARY KEY);
INSERT INTO "mas_usage_calls" VALUES('5d0c1f0e7b3a4c29e8a61f70');
INSERT INTO "mas_usage_calls" VALUES('a41b9e66c0d2f35817be04c3');
CREATE TABLE mas_usage_holds (
        id TEXT PRIMARY KEY, user_key TEXT NOT NULL, entry TEXT NOT NULL, agent TEXT NOT NULL,
        cost_usd DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL
    );
CREATE TABLE mas_usage_locks (user_key TEXT PRIMARY KEY);
CREATE TABLE mas_usage_progress (source TEXT PRIMARY KEY, reached BIGINT NOT NULL, mark TEXT NOT NULL);
INSERT INTO "mas_usage_progress" VALUES('/state/sessions/usage.log',403,'5ac74621b80dc2b399cf6c6ac3013ee9f34401d5bd842d7d4423ab8ae5fd12b6');
INSERT INTO "mas_usage_progress" VALUES('/state/sessions',1798611956605948833,'');
COMMIT;
