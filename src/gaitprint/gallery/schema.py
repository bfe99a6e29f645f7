"""The SQL schema of a gallery file, by format version. docs/formats.md describes the tables."""

GALLERY_FORMAT = 2
APPLICATION_ID = int.from_bytes(b"GAIT")

FORMAT_1_STATEMENTS = [
    "CREATE TABLE settings (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
    """CREATE TABLE walks (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, digest TEXT NOT NULL UNIQUE,
        source TEXT NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL, from_video INTEGER NOT NULL)""",
    "CREATE INDEX walks_by_name ON walks (name)",
    "CREATE TABLE contents (walk INTEGER PRIMARY KEY REFERENCES walks ON DELETE CASCADE, saved BLOB NOT NULL)",
    """CREATE TABLE signatures (walk INTEGER NOT NULL REFERENCES walks ON DELETE CASCADE, fingerprint TEXT NOT NULL,
        dtype TEXT NOT NULL, parts INTEGER NOT NULL, crc INTEGER NOT NULL, data BLOB NOT NULL,
        UNIQUE (walk, fingerprint))""",
    f"PRAGMA application_id = {APPLICATION_ID}",
]

# Columns that end in `_time` are seconds since the Unix epoch. Paths are BLOBs, because they need not be Unicode.
FORMAT_2_TABLES = [
    """CREATE TABLE revision (settings INTEGER NOT NULL, walks INTEGER NOT NULL, cohort INTEGER NOT NULL,
        last_cohort_walk INTEGER NOT NULL)""",
    """CREATE TABLE recordings (id INTEGER PRIMARY KEY, camera TEXT NOT NULL, directory BLOB NOT NULL,
        path BLOB NOT NULL, size_bytes INTEGER NOT NULL, mtime_ns INTEGER NOT NULL, digest BLOB NOT NULL,
        start_time REAL NOT NULL, is_time_estimated INTEGER NOT NULL, logged_s REAL NOT NULL,
        is_complete INTEGER NOT NULL)""",
    """CREATE TABLE visits (id INTEGER PRIMARY KEY AUTOINCREMENT, camera TEXT NOT NULL, start_time REAL NOT NULL,
        end_time REAL NOT NULL, recording INTEGER, start_s REAL NOT NULL DEFAULT 0, name TEXT, possibly TEXT,
        chance REAL, reason TEXT, confirmed INTEGER NOT NULL DEFAULT 0, walk_count INTEGER NOT NULL DEFAULT 0,
        direction TEXT, far REAL NOT NULL, revision INTEGER, route BLOB NOT NULL DEFAULT x'')""",
    """CREATE TABLE visit_walks (id INTEGER PRIMARY KEY AUTOINCREMENT,
        visit INTEGER NOT NULL REFERENCES visits ON DELETE CASCADE, recording INTEGER NOT NULL,
        start_time REAL NOT NULL, end_time REAL NOT NULL, direction TEXT NOT NULL)""",
    """CREATE TABLE visit_contents (walk INTEGER PRIMARY KEY REFERENCES visit_walks ON DELETE CASCADE,
        read_time REAL NOT NULL, expiry_time REAL NOT NULL, digest TEXT NOT NULL, fingerprint TEXT NOT NULL,
        embedding BLOB NOT NULL, saved BLOB NOT NULL)""",
    """CREATE TABLE visit_enrollments (walk INTEGER PRIMARY KEY REFERENCES walks ON DELETE CASCADE,
        visit INTEGER NOT NULL REFERENCES visits ON DELETE CASCADE)""",
    """CREATE TABLE cohort_walks (digest TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, embedding BLOB NOT NULL,
        saved BLOB NOT NULL)""",
    """CREATE VIEW retained_walks AS SELECT digest, camera, visit AS visit_id, saved, fingerprint, embedding
        FROM visit_contents JOIN visit_walks ON visit_walks.id = walk JOIN visits ON visits.id = visit
        WHERE walk <= (SELECT last_cohort_walk FROM revision)""",
]

_REVISION_COLUMNS = {"settings": "settings", "walks": "walks"}
"""Maps a table to the column of `revision` that each write to it changes.

The new value is random, because a counter would repeat a value after a rollback or a restored backup.
"""

FORMAT_2_INDEXES_AND_TRIGGERS = [
    "CREATE INDEX recordings_by_time ON recordings (camera, start_time)",
    "CREATE INDEX recordings_by_path ON recordings (path)",
    "CREATE INDEX visits_by_time ON visits (start_time)",
    "CREATE INDEX visits_by_name ON visits (name, start_time)",
    "CREATE INDEX visits_by_camera ON visits (camera, end_time)",
    "CREATE INDEX visit_walks_by_visit ON visit_walks (visit)",
    "CREATE INDEX visit_contents_by_expiry ON visit_contents (expiry_time)",
    "CREATE INDEX visit_enrollments_by_visit ON visit_enrollments (visit)",
    *(
        f"""CREATE TRIGGER revision_after_{table}_{operation} AFTER {operation} ON {table} BEGIN
            UPDATE revision SET {column} = random(); END"""
        for table, column in _REVISION_COLUMNS.items()
        for operation in ("insert", "delete", "update")
    ),
    *(
        f"""CREATE TRIGGER revision_after_cohort_walks_{operation} AFTER {operation} ON cohort_walks BEGIN
            UPDATE revision SET cohort = random(); END"""
        for operation in ("insert", "delete")
    ),
    """CREATE TRIGGER cohort_walks_after_enrollment AFTER INSERT ON walks BEGIN
        DELETE FROM cohort_walks WHERE digest = NEW.digest; END""",
    """CREATE TRIGGER revision_after_visit_contents_delete AFTER DELETE ON visit_contents BEGIN
        UPDATE revision SET cohort = random() WHERE OLD.walk <= last_cohort_walk; END""",
]

MIGRATION_STATEMENTS = [
    *FORMAT_2_TABLES,
    *FORMAT_2_INDEXES_AND_TRIGGERS,
    "INSERT INTO revision VALUES (random(), random(), random(), 0)",
    f"PRAGMA user_version = {GALLERY_FORMAT}",
]
"""Upgrades format 1 to format 2."""

PLACEHOLDER_STATEMENTS = [statement.replace("CREATE", "CREATE TEMP", 1) for statement in FORMAT_2_TABLES]
"""Creates empty in-memory stand-ins for the tables of format 2, so that a format-1 file is read without a write."""
