-- The contents of orders.db. To make it again: rm orders.db && sqlite3 orders.db < orders.sql
PRAGMA page_size = 1024;
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, item TEXT, eur INTEGER);
INSERT INTO orders VALUES (17, 'Ada', 'kettle', 39), (18, 'Ada', 'toaster', 45), (19, 'Bo', 'kettle', 39);
