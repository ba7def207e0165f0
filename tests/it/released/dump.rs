//! Turns a database into SQL text and back, without knowing its tables.

use std::fs;

use rusqlite::Connection;

use crate::support::*;

/// Creates the site's database from a dump, with the file settings that every release has used.
pub fn load(site: &Site, dump: &str) {
    fs::create_dir_all(site.path("state")).unwrap();
    let database = site.database();
    database.execute_batch("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL;").unwrap();
    database.execute_batch(dump).unwrap();
    database.execute_batch("PRAGMA journal_mode = WAL;").unwrap();
}

/// A copy of a site's database and its log. Reading a copy leaves any recovery for the binary to do.
pub struct DatabaseCopy {
    database: Connection,
    _folder: tempfile::TempDir,
}

impl DatabaseCopy {
    pub fn of(site: &Site) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in ["iocsync.db", "iocsync.db-wal", "iocsync.db-journal"] {
            let file = site.path("state").join(name);
            if file.exists() {
                fs::copy(file, folder.path().join(name)).unwrap();
            }
        }
        Self { database: Connection::open(folder.path().join("iocsync.db")).unwrap(), _folder: folder }
    }

    pub fn integrity_check(&self) -> Vec<String> {
        self.column("PRAGMA integrity_check")
    }

    pub fn format(&self) -> i64 {
        self.pragma("user_version")
    }

    /// The statements that `sqlite3 .dump` prints, followed by the pragmas that mark the format.
    pub fn dump(&self) -> String {
        let mut lines = vec!["PRAGMA foreign_keys = OFF;".to_owned(), "BEGIN TRANSACTION;".to_owned()];
        let tables =
            "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name = 'sqlite_sequence', name";
        for table in self.column(tables) {
            if table == "sqlite_sequence" {
                lines.push("DELETE FROM sqlite_sequence;".into());
            } else {
                lines.extend(
                    self.column(&format!("SELECT sql || ';' FROM sqlite_schema WHERE name = '{table}'")),
                );
            }
            let columns = format!(r#"SELECT 'quote("' || name || '")' FROM pragma_table_info('{table}')"#);
            let values = self.column(&columns).join(" || ',' || ");
            lines.extend(self.column(&format!(
                r#"SELECT 'INSERT INTO "{table}" VALUES(' || {values} || ');' FROM "{table}" NOT INDEXED"#
            )));
        }
        lines.extend(
            self.column("SELECT sql || ';' FROM sqlite_schema WHERE type != 'table' AND sql NOT NULL"),
        );
        lines.push("COMMIT;".into());
        for name in ["application_id", "user_version"] {
            lines.push(format!("PRAGMA {name} = {};", self.pragma(name)));
        }
        lines.join("\n") + "\n"
    }

    fn pragma(&self, name: &str) -> i64 {
        self.database.pragma_query_value(None, name, |row| row.get(0)).unwrap()
    }

    fn column(&self, query: &str) -> Vec<String> {
        let mut statement = self.database.prepare(query).unwrap();
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }
}
