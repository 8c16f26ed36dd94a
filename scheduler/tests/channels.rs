//! Channels against the stand-in, and against servers that answer badly.

use std::time::Duration;

use axum::http::{StatusCode, Uri};
use lantern::demo::stand_in::StandIn;
use lantern_base::config::Source;
use lantern_core::channels::*;
use lantern_jobs::notice::{Block, Notice};
use serde_json::json;

fn parse(text: &str) -> Channel {
    Source { file: "lantern.toml", text }.parse().unwrap()
}

struct Sender {
    channel: Channel,
    home: tempfile::TempDir,
    client: reqwest::Client,
}

impl Sender {
    fn new(config: &str) -> Self {
        let sender = Self { channel: parse(config), home: tempfile::tempdir().unwrap(), client: client().unwrap() };
        sender.channel.validate().unwrap();
        sender.set_token(&format!("\u{feff}{}\r\n", StandIn::TOKEN));
        sender
    }

    fn telegram(api_url: &str) -> Self {
        Self::new(&format!("kind = 'telegram'\ntoken_file = 'token'\nchat_id = 12345\napi_url = '{api_url}/'"))
    }

    fn webhook(url: &str) -> Self {
        Self::new(&format!("kind = 'webhook'\nurl = '{url}'"))
    }

    fn set_token(&self, text: &str) {
        std::fs::write(self.home.path().join("token"), text).unwrap();
    }

    async fn send(&self, payload: &str) -> Delivery {
        self.channel.deliver(&self.client, self.home.path(), Sending { payload, ..Sending::default() }).await
    }

    async fn failure(&self, payload: &str) -> String {
        match self.send(payload).await {
            Delivery::Failed { cause } => cause,
            other => panic!("{other:?} is not a failure"),
        }
    }
}

fn unpaced() -> StandIn {
    let stand_in = StandIn::start().unwrap();
    stand_in.set_pace(Duration::ZERO);
    stand_in
}

fn notice(title: &str, blocks: Vec<Block>) -> Notice {
    Notice { kind: "report".into(), title: title.into(), blocks, data: json!({"repeats": 6}) }
}

fn block(heading: &str, lines: &[&str]) -> Block {
    Block { heading: Some(heading.into()), lines: lines.iter().map(|line| line.to_string()).collect() }
}

/// The messages that a reader sees, after checking that they hold all of the notice, in order.
async fn shown(notice: &Notice) -> Vec<String> {
    let stand_in = unpaced();
    let sender = Sender::telegram(&stand_in.api_url());
    for payload in sender.channel.payloads(notice, &[]) {
        assert_eq!(sender.send(&payload).await, Delivery::Sent);
    }
    let texts: Vec<String> = stand_in.received().messages.into_iter().map(|message| message.text).collect();
    let visible = |text: String| text.replace(|c: char| c.is_whitespace() || c.is_control(), "");
    assert_eq!(visible(texts.concat()), visible(notice.to_string()));
    texts
}

async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

#[tokio::test]
async fn markup_in_a_notice_arrives_as_text() {
    let notice = notice("<b>L1 & co", vec![block("</b><a href=\"x\">", &["1 < 2 > 0 &amp; *bold*"])]);
    assert_eq!(shown(&notice).await, [notice.to_string()]);
}

#[tokio::test]
async fn a_long_notice_is_split_between_blocks() {
    let line = "😀".repeat(300);
    let texts = shown(&notice("family", (0..20).map(|_| block("family", &[&line, "end"])).collect())).await;
    assert_eq!(texts.len(), 4);
    assert!(texts.iter().all(|text| text.starts_with("family") && text.ends_with("end")));
}

#[tokio::test]
async fn many_headings_stay_within_the_entity_limit() {
    assert_eq!(shown(&notice("t", (0..250).map(|_| block("h", &["x"])).collect())).await.len(), 3);
}

#[tokio::test]
async fn length_counts_utf16_units_after_parsing() {
    assert_eq!(shown(&notice(&"&".repeat(4096), vec![])).await.len(), 1);
    assert_eq!(shown(&notice(&"😀".repeat(2049), vec![])).await.len(), 2);
}

#[tokio::test]
async fn one_enormous_line_is_cut_without_loss() {
    let line = format!("{}{}\0{}", "<😀&".repeat(3000), " ".repeat(9000), "word ".repeat(2000));
    assert!(shown(&notice("t", vec![block(&line, &[&line, "", " \n "])])).await.len() > 10);
}

#[tokio::test]
async fn what_breaks_telegrams_rules_is_rejected_for_good() {
    let stand_in = unpaced();
    let sender = Sender::telegram(&stand_in.api_url());
    let long = "😀".repeat(2049);
    let busy = "<b>x</b>".repeat(101);
    for payload in ["<b>open", "<p>x</p>", "a < b", "a & b", "a > b", "<b><i>x</b></i>", "<b> </b>", &long, &busy] {
        assert!(matches!(sender.send(payload).await, Delivery::Rejected { .. }), "{payload}");
    }
    assert!(stand_in.received().messages.is_empty());
}

#[tokio::test]
async fn a_message_that_comes_too_soon_is_told_to_wait() {
    let stand_in = StandIn::start().unwrap();
    stand_in.set_pace(Duration::from_secs(3600));
    let sender = Sender::telegram(&stand_in.api_url());
    assert_eq!(sender.send("one").await, Delivery::Sent);
    assert!(matches!(sender.send("two").await, Delivery::Wait { seconds: 3000..=3600 }));
}

#[tokio::test]
async fn retry_after_is_passed_on_even_when_it_is_hours() {
    let stand_in = unpaced();
    for sender in [Sender::telegram(&stand_in.api_url()), Sender::webhook(&stand_in.webhook_url())] {
        stand_in.retry_after(30_000);
        assert_eq!(sender.send("{}").await, Delivery::Wait { seconds: 30_000 });
        assert!(matches!(sender.send("{}").await, Delivery::Wait { .. }));
    }
}

#[tokio::test]
async fn a_migrated_chat_is_reached_by_its_new_number() {
    let stand_in = unpaced();
    let chat_id = -1_009_007_199_254_740_993;
    stand_in.migrate(chat_id);
    let sender = Sender::telegram(&stand_in.api_url());
    assert_eq!(sender.send("hello").await, Delivery::Moved { chat_id });
    let sending = Sending { payload: "hello", moved_to: Some(chat_id), ..Sending::default() };
    assert_eq!(sender.channel.deliver(&sender.client, sender.home.path(), sending).await, Delivery::Sent);
    assert_eq!(stand_in.wait_for(Duration::ZERO, |got| got.messages.len() == 1).unwrap().messages[0].chat_id, chat_id);
}

#[tokio::test]
async fn each_failure_names_its_cause_and_the_message_can_be_sent_afterwards() {
    let stand_in = unpaced();
    let mut sender = Sender::telegram(&stand_in.api_url());
    for (token, cause) in
        [("1:wrongwrong", "refused the bot's token"), (" \n", "is empty"), ("T=1:wrong/x", "characters")]
    {
        sender.set_token(token);
        let failure = sender.failure("hello").await;
        assert!(failure.contains(cause) && !failure.contains("wrong"), "{failure}");
    }
    sender.set_token(StandIn::TOKEN);
    let right = sender.channel.chat_id.replace(lantern_base::config::Scalar("99".into()));
    assert!(sender.failure("hello").await.contains("chat 99 (400, \"Bad Request: chat not found\"); check `chat_id`"));
    sender.channel.chat_id = right;
    stand_in.set_down(true);
    assert!(sender.failure("hello").await.contains("Telegram is not working"));
    stand_in.set_down(false);
    assert_eq!(sender.send("hello").await, Delivery::Sent);
    sender.channel.token_env = Some("LANTERN_TEST_UNSET".into());
    assert!(
        sender.failure("hello").await.starts_with("LANTERN_TEST_UNSET, which should hold the bot's token, is not set")
    );
}

#[tokio::test]
async fn no_error_holds_a_secret_whatever_the_server_echoes() {
    let echo = |uri: Uri| async move {
        let path = uri.to_string();
        let encoded: String = path.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let hex = encoded.replace('%', "");
        let said = format!("no {} {} {} {hex} {encoded}", path.replace(':', "%3A"), path.to_lowercase(), &path[17..32]);
        (StatusCode::FORBIDDEN, axum::Json(json!({"ok": false, "description": said})))
    };
    let url = serve(axum::Router::new().fallback(echo)).await;
    let hook = format!("{url}/hooks/{}", StandIn::TOKEN);
    let hangs_up = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let dead = format!("http://{}", hangs_up.local_addr().unwrap());
    tokio::spawn(async move { while hangs_up.accept().await.is_ok() {} });
    let dead_hook = hook.replace(&url, &dead);
    let mut said = vec![format!("{:?}", Sender::webhook(&hook).channel)];
    for sender in [Sender::telegram(&url), Sender::webhook(&hook), Sender::telegram(&dead), Sender::webhook(&dead_hook)]
    {
        said.push(sender.failure("{}").await);
    }
    for url in [hook, dead_hook] {
        said.push(format!("{:?}", ping(&client().unwrap(), &url).await.unwrap_err()));
    }
    for text in said.iter().map(|text| text.to_lowercase()) {
        let token = StandIn::TOKEN.to_lowercase();
        assert!((0..token.len() - 6).all(|start| !text.contains(&token[start..start + 7])), "{text}");
        assert!(!text.contains("%3") && !text.contains("303030"), "{text}");
    }
}

#[tokio::test]
async fn redirects_are_not_followed() {
    let stand_in = unpaced();
    let target = stand_in.webhook_url();
    let url = serve(axum::Router::new().fallback(async move || axum::response::Redirect::temporary(&target))).await;
    assert!(Sender::webhook(&url).failure("{}").await.contains("redirects"));
    assert!(Sender::telegram(&url).failure("{}").await.contains("check `api_url`"));
    assert!(stand_in.received().posts.is_empty());
}

#[tokio::test]
async fn a_page_that_says_ok_is_not_a_sent_message() {
    let url = serve(axum::Router::new().fallback(async || "<html>Sign in to this network</html>")).await;
    assert_eq!(
        Sender::telegram(&url).failure("hi").await,
        "the answer is not one of Telegram's (200 OK); check `api_url`"
    );
}

#[tokio::test]
async fn a_webhook_gets_plain_text_and_data() {
    let stand_in = unpaced();
    let sender = Sender::webhook(&stand_in.webhook_url());
    let [payload] = &sender.channel.payloads(&notice("a < b", vec![block("L1", &["6 of 799"])]), &[])[..] else {
        panic!()
    };
    assert_eq!(sender.send(payload).await, Delivery::Sent);
    let post = &stand_in.received().posts[0];
    assert_eq!((&post["text"], &post["data"]), (&json!("a < b\n\nL1\n6 of 799"), &json!({"repeats": 6})));
    assert!(matches!(sender.send("<b>for Telegram</b>").await, Delivery::Rejected { .. }));
}

#[tokio::test]
async fn a_heartbeat_counts_only_when_it_is_accepted() {
    let stand_in = unpaced();
    let client = client().unwrap();
    ping(&client, &stand_in.heartbeat_url()).await.unwrap();
    stand_in.set_down(true);
    assert!(ping(&client, &stand_in.heartbeat_url()).await.unwrap_err().to_string().contains("502"));
    assert_eq!(stand_in.received().pings, 1);
}

#[test]
fn groups_get_a_slower_pace() {
    let pace = |more: &str| parse(&format!("kind = 'telegram'\ntoken_env = 'T'\n{more}")).pace().as_millis();
    assert_eq!([pace("chat_id = 5"), pace("chat_id = '-5'"), pace("chat_id = 5\npace = '20ms'")], [1000, 3000, 20]);
}

#[test]
fn a_wrong_table_names_its_key_and_never_the_secret() {
    for (text, key) in [
        ("kind = 'telegram'\nchat_id = 1", "kind"),
        ("kind = 'telegram'\ntoken_env = 'T'", "chat_id"),
        ("kind = 'telegram'\nchat_id = 1\ntoken_env = '1:hush'", "token_env"),
        ("kind = 'telegram'\nchat_id = 1\ntoken_file = '1:hush'", "token_file"),
        ("kind = 'telegram'\nchat_id = 1\ntoken_env = 'T'\ntoken_file = 't'", "token_file"),
        ("kind = 'telegram'\nchat_id = 1\ntoken_env = 'T'\nurl = 'https://hush'", "url"),
        ("kind = 'webhook'\nurl = 'example.org/hush'", "url"),
        ("kind = 'webhook'\nurl = 'https://example.org/hush'\nchat_id = 1", "chat_id"),
        ("kind = 'webhook'\nurl = 'https://example.org/hush'\noperators = { phone = 1 }", "operators"),
        ("kind = 'telegram'\nchat_id = 1\ntoken_env = 'T'\nservice = 'slack'", "service"),
        ("kind = 'telegram'\nchat_id = 1\ntoken_env = 'T'\noperators = { phone = '@hush' }", "operators"),
        ("kind = 'telegram'\nchat_id = 1\ntoken_env = 'T'\noperators = { group = -100 }", "operators"),
        ("kind = 'telegram'\nchat_id = 1\ntoken_env = 'T'\noperators = { phone = 1, tablet = '1' }", "operators"),
    ] {
        let invalid = parse(text).validate().unwrap_err();
        assert!(invalid.key == key && !invalid.cause.contains("hush"), "{text}: {invalid:?}");
    }
}
