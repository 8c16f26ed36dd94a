//! An agent from before purges reached agents, which refuses the question as unknown.

use lantern_proto::v1::{self, answer, from_agent, to_agent};
use lantern_tests::{Lab, wait_for};

use super::rogue::Rogue;

fn answer_purge(agent: &mut Rogue, run: &str, answer: answer::Answer) {
    let asked = agent.hear(|message| if let to_agent::Message::Ask(ask) = message { Some(ask) } else { None }).unwrap();
    assert_eq!(asked.question, Some(v1::ask::Question::Purge(run.into())));
    agent.say(from_agent::Message::Answer(v1::Answer { id: asked.id, answer: Some(answer) }));
}

#[test]
fn it_is_told_to_upgrade_and_is_asked_again_until_it_has_purged() {
    let unknown = || answer::Answer::Refused("this agent does not know that request; upgrade it".into());
    let lab = Lab::bench_only();
    let mut agent = Rogue::join(&lab);
    let run = lab.detach("errand");
    let dispatch = agent.next_dispatch();
    agent.finish(&dispatch, "failed", None);
    lab.wait_ended(&run);

    let purging = lab.bench.spawn(&["purge", &run]);
    answer_purge(&mut agent, &run, unknown());
    purging.finish().ok().says("too old to purge; upgrade it");
    agent.attach_again();
    answer_purge(&mut agent, &run, unknown());
    wait_for("a warning", || lab.json(&["status"])["warnings"].to_string().contains("has yet to purge"));
    agent.attach_again();
    answer_purge(&mut agent, &run, answer::Answer::Purged(v1::PurgedOnAgent::default()));
    wait_for("the purge to be done", || lab.bench.log().contains("purged on the agent"));
}
