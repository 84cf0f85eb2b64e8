-- The contents of ops.db. To make it again: rm ops.db && sqlite3 ops.db < ops.sql
PRAGMA page_size = 1024;
CREATE TABLE incidents (id INTEGER PRIMARY KEY, service TEXT, opened TEXT, summary TEXT, fixed_by TEXT /* NULL while open */);
INSERT INTO incidents VALUES
  (1, 'checkout', '2026-03-02 18:10', 'Slow under evening load', 'Scaled from 2 to 4 replicas'),
  (2, 'search', '2026-04-11 03:25', 'Out of memory', 'Restarted'),
  (3, 'checkout', '2026-05-08 18:40', 'Slow responses', NULL);
CREATE TABLE deploys (id INTEGER PRIMARY KEY, service TEXT, deployed TEXT, version TEXT);
INSERT INTO deploys VALUES
  (1, 'checkout', '2026-04-20 09:00', '4.2.0'),
  (2, 'search', '2026-05-07 14:30', '1.9.1');
