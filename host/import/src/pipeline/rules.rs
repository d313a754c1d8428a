//! Makes one query of the transform rules that name the same tables. A row gets the first whose filter it passes.

use crate::sql_text::{divide, identifier, spelled, tokens};

#[derive(Clone, PartialEq)]
struct Item {
    expression: String,
    /// None for `*`.
    name: Option<String>,
}

pub struct Rule {
    pub projection: Option<String>,
    pub filter: Option<String>,
}

impl Rule {
    fn items(&self) -> Vec<Item> {
        let tokens = tokens(self.projection.as_deref().unwrap_or("*")).unwrap_or_default();
        let item = |part: &[crate::sql_text::Token]| match part {
            [expression @ .., keyword, name] if keyword.is("as") => {
                Item { expression: spelled(expression), name: name.name() }
            }
            [expression @ .., before, name]
                if name.name().is_some()
                    && !name.is("end")
                    && (before.name().is_some() || before.is(")") || before.string().is_some()) =>
            {
                Item { expression: spelled(&[expression, &[*before]].concat()), name: name.name() }
            }
            _ => Item { expression: spelled(part), name: part.last().and_then(|last| last.name()) },
        };
        divide(&tokens, ",").into_iter().map(item).collect()
    }

    /// Whether it leaves rows for a later rule.
    pub fn leaves_rows(&self) -> bool {
        self.filter.as_ref().is_some_and(|filter| !filter.trim().eq_ignore_ascii_case("false"))
    }

    /// False if it is certain that their results have other columns.
    pub fn may_fit(&self, other: &Self) -> bool {
        let covers = |own: &[Item], other: &[Item]| {
            own.iter().any(|item| item.name.is_none())
                || other
                    .iter()
                    .filter(|item| item.name.is_some())
                    .all(|item| own.iter().any(|own| own.name == item.name))
        };
        let own = self.items();
        let other = other.items();
        covers(&own, &other) && covers(&other, &own)
    }
}

/// The error is the cause.
pub fn query(rules: &[Rule]) -> Result<String, &'static str> {
    let reached = &rules[..rules.iter().position(|rule| rule.filter.is_none()).map_or(rules.len(), |last| last + 1)];
    let reached = Vec::from_iter(
        reached
            .iter()
            .enumerate()
            .filter(|(place, rule)| *place == 0 || rule.filter.is_none() || rule.leaves_rows())
            .map(|(_, rule)| rule),
    );
    let projection = match reached.iter().all(|rule| rule.projection == reached[0].projection) {
        true => reached[0].projection.clone().unwrap_or("*".into()),
        false => choices(&reached)?,
    };
    Ok(match &reached.iter().map(|rule| rule.filter.as_deref()).collect::<Option<Vec<_>>>().unwrap_or_default()[..] {
        [] => format!("SELECT {projection} FROM input"),
        [filter] => format!("SELECT {projection} FROM input WHERE {filter}"),
        filters => format!("SELECT {projection} FROM input WHERE ({})", filters.join(") OR (")),
    })
}

fn choices(rules: &[&Rule]) -> Result<String, &'static str> {
    let all = Vec::from_iter(rules.iter().map(|rule| rule.items()));
    let names = |items: &[Item]| Vec::from_iter(items.iter().map(|item| item.name.clone()));
    if all.iter().any(|items| names(items) != names(&all[0])) {
        return Err("an earlier rule for these tables gives other columns: list the same, in the same order");
    }
    let column = |(place, first): (usize, &Item)| {
        let Some(name) = &first.name else { return first.expression.clone() };
        if all.iter().all(|items| items[place] == *first) {
            return format!("{} AS {}", first.expression, identifier(name));
        }
        let branch = |(rule, items): (&&Rule, &Vec<Item>)| match &rule.filter {
            Some(filter) => format!(" WHEN {filter} THEN {}", items[place].expression),
            None => format!(" ELSE {}", items[place].expression),
        };
        format!("CASE{} END AS {}", String::from_iter(rules.iter().zip(&all).map(branch)), identifier(name))
    };
    Ok(Vec::from_iter(all[0].iter().enumerate().map(column)).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(projection: &str, filter: Option<&str>) -> Rule {
        Rule { projection: Some(projection.into()), filter: filter.map(String::from) }
    }

    #[test]
    fn a_row_gets_the_first_rule_whose_filter_it_passes() {
        let rules = [rule("*, 'low' AS kind", Some("id < 2")), rule("*, upper(s) kind", None), rule("id", None)];
        assert_eq!(
            query(&rules).unwrap(),
            "SELECT *, CASE WHEN id < 2 THEN 'low' ELSE upper(s) END AS kind FROM input"
        );
        let rules = [rule("id", Some("id < 2")), rule("id", Some("id > 5")), rule("other", Some("false"))];
        assert_eq!(query(&rules).unwrap(), "SELECT id FROM input WHERE (id < 2) OR (id > 5)");
        assert!(query(&[rule("id", Some("id < 2")), rule("id, s", None)]).is_err());
    }
}
