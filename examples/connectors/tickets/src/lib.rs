//! A source of the tickets that an HTTP API gives in pages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_sdk::http::{Request, escape};
use weir_sdk::{Connector, Result, Span, simple};

weir_sdk::export!(Connector::new("tickets", "Reads a help desk's tickets").simple_source::<Tickets>());

#[derive(Deserialize, JsonSchema)]
struct Tickets {
    /// The project whose tickets are read.
    project: String,
    /// Keep running, and ask for new tickets this often.
    #[schemars(extend("x-tunable" = true))]
    poll_interval: Option<Span>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Ticket {
    id: u64,
    title: String,
    #[schemars(extend("x-type" = "timestamp"))]
    closed_at: Option<String>,
    labels: Vec<String>,
}

impl simple::Source for Tickets {
    type Row = Ticket;
    // The id of the last ticket that was read.
    type Position = u64;
    const KEY: &[&str] = &["id"];

    fn table(&self) -> String {
        "tickets".into()
    }

    fn read(&mut self, after: &mut u64, most: usize) -> Result<Vec<Ticket>> {
        let path = format!("tickets?project={}&after={after}&limit={}", escape(&self.project), most.min(100));
        let page: Vec<Ticket> = Request::get(&path).send()?.json()?;
        *after = page.last().map_or(*after, |ticket| ticket.id);
        Ok(page)
    }

    fn poll_interval(&self) -> Option<std::time::Duration> {
        self.poll_interval.map(|span| span.0)
    }
}

#[test]
fn it_reads_until_a_page_is_empty() {
    weir_sdk::testing::answer_http(|_, path, _| match path {
        "tickets?project=a%26b&after=0&limit=2" => (200, r#"[{"id": 7, "title": "Help", "labels": []}]"#.into()),
        _ => (200, "[]".into()),
    });
    let mut source = Tickets { project: "a&b".into(), poll_interval: None };
    let mut after = 0;
    let tickets = weir_sdk::testing::read_all(&mut source, &mut after).unwrap();
    assert_eq!((tickets.len(), after), (1, 7));
}
