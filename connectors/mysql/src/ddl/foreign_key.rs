//! Parses the clause that defines a foreign key.

use weir_sdk::Result;
use weir_sdk::cascade::{Action, ForeignKey};

use super::tokens::{Cursor, Token, unknown_syntax};

fn names(cursor: &mut Cursor) -> Result<Vec<String>> {
    cursor.brackets().ok_or_else(unknown_syntax)?.list().iter_mut().map(Cursor::name).collect()
}

/// What follows the parent's columns.
pub fn actions(mut cursor: Cursor) -> (Option<Action>, Option<Action>) {
    let mut on_delete = None;
    let mut on_update = None;
    while !cursor.is_empty() {
        let Some(event) = cursor.eat_any(&["on delete", "on update"]) else {
            cursor.item();
            continue;
        };
        let action = cursor.eat_any(&["cascade", "set null"]);
        let action = action.map(|words| if words == "cascade" { Action::Cascade } else { Action::SetNull });
        *if event == "on delete" { &mut on_delete } else { &mut on_update } = action;
    }
    (on_delete, on_update)
}

/// From `FOREIGN KEY` on. The key has the name of its index, if the clause gives one. `database` is the child's.
pub fn foreign_key(mut cursor: Cursor, database: &str) -> Result<ForeignKey> {
    if !cursor.eat("foreign key") {
        return Err(unknown_syntax());
    }
    cursor.eat("if not exists");
    let name = if cursor.peek() == Some(&Token::Symbol('(')) { String::new() } else { cursor.name()? };
    let columns = names(&mut cursor)?;
    if !cursor.eat("references") {
        return Err(unknown_syntax());
    }
    let parent = cursor.table(database)?;
    let parent_columns = names(&mut cursor)?;
    let (on_delete, on_update) = actions(cursor);
    Ok(ForeignKey { name, columns, parent, parent_columns, on_delete, on_update, ..ForeignKey::default() })
}

#[cfg(test)]
mod tests {
    use weir_sdk::TableName;

    use super::*;
    use crate::ddl::tokenize;

    #[test]
    fn a_name_is_never_taken_for_an_action() {
        let sql = "FOREIGN KEY i (`a`, b) REFERENCES `on delete cascade` (x, `y)`) MATCH FULL ON UPDATE SET NULL ON DELETE RESTRICT";
        let key = foreign_key(Cursor(&tokenize(sql, 0)), "shop").unwrap();
        assert_eq!((key.name.as_str(), key.on_delete, key.on_update), ("i", None, Some(Action::SetNull)));
        assert_eq!(key.parent, TableName::new("shop", "on delete cascade"));
        assert_eq!([key.columns, key.parent_columns], [["a", "b"], ["x", "y)"]]);
    }
}
