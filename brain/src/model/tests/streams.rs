use proptest::{collection::vec, option, prelude::*, sample::Index, test_runner::RngSeed};

use super::*;

fn said() -> impl Strategy<Value = Said> {
    let words = || r#"[a-z é🦀"\\\n{}:]{0,12}[a-z]"#;
    (option::of(words()), words(), vec(words(), 0..4), any::<bool>()).prop_map(|(reasoning, text, commands, cut)| {
        let call = |(n, command)| Call {
            id: format!("call_{n}"),
            name: "bash".into(),
            arguments: json!({"command": command}).to_string(),
        };
        Said { reasoning, text, calls: commands.into_iter().enumerate().map(call).collect(), cut }
    })
}

/// Events made of the right words in the wrong places.
fn nonsense() -> impl Strategy<Value = Value> {
    let words = "type|index|delta|choices|tool_calls|function|name|arguments|id|item|response|output|content|text|\
                 content_block|content_block_start|content_block_delta|tool_use|function_call|message|usage|\
                 response\\.output_item\\.done|response\\.completed|message_stop|finish_reason";
    let leaf = prop_oneof![Just(Value::Null), (0..2u64).prop_map(Value::from), words.prop_map(Value::from)];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec((words, inner), 0..5).prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_chunking_gives_what_was_said(
        said in said(), step in 1..9usize, cuts in vec(any::<Index>(), 0..40), newline in "\n|\r\n"
    ) {
        for api in APIS {
            let wire = format!(": keep-alive\n\n\n{}", wire(&said.events(api, step))).replace('\n', &newline);
            let mut rest = Bytes::from(wire);
            let mut chunks = Vec::from_iter(cuts.iter().map(|cut| rest.split_to(cut.index(rest.len() / 8 + 1))));
            chunks.push(rest);
            let reply = read_chunks(&conversation(api), chunks).unwrap();
            prop_assert_eq!((&reply.text, &reply.calls, reply.cut), (&said.text, &said.calls, said.cut));
            prop_assert_eq!(reply.usage, Usage { input: 100, cache_read: 60, cache_write: 30, output: 7 });
            prop_assert_eq!(reply.blocks.is_some(), said.reasoning.is_some());
            prop_assert_eq!(json!(reply), json!(said.read(&conversation(api), api)));
        }
    }

    #[test]
    fn a_stream_that_ends_anywhere_is_broken_or_whole(said in said(), end in any::<Index>()) {
        for api in APIS {
            let wire = Bytes::from(wire(&said.events(api, 4)));
            match read_chunks(&conversation(api), [wire.slice(..end.index(wire.len()))]) {
                Ok(reply) => prop_assert_eq!((&reply.text, &reply.calls), (&said.text, &said.calls)),
                Err(failure) => prop_assert_eq!(failure.kind, FailureKind::Broken),
            }
        }
    }

    #[test]
    fn nonsense_in_a_stream_fails_it_or_leaves_a_reply_that_replays(
        said in said(), swaps in vec((any::<Index>(), any::<Index>(), nonsense()), 1..4)
    ) {
        for api in APIS {
            let mut events = said.events(api, 8);
            for (event, field, nonsense) in &swaps {
                let fields = event.get_mut(&mut events).as_object_mut().unwrap();
                let field = field.index(fields.len());
                *fields.values_mut().nth(field).unwrap() = nonsense.clone();
            }
            let mut conversation = conversation(api);
            if let Ok(reply) = read(&conversation, &events) {
                prop_assert!(reply.calls.iter().all(|call| replay::is_portable_id(&call.id)));
                conversation.push_reply(&reply);
                prop_assert!(sent(&conversation).is_object());
            }
        }
    }
}

/// Each part is an index, an id, a name and a piece of the arguments.
fn chat_calls(parts: &[(Option<u8>, &str, &str, &str)]) -> Vec<String> {
    let events = parts.iter().map(|(index, id, name, arguments)| {
        let function = json!({"name": name, "arguments": arguments});
        chat_delta(json!({"tool_calls": [{"index": index, "id": id, "function": function}]}))
    });
    let reply = read(&conversation(Api::Chat), &Vec::from_iter(events.chain([chat_finish("stop")]))).unwrap();
    reply.calls.iter().map(|call| format!("{} {}", call.name, call.arguments)).collect()
}

#[test]
fn chat_calls_are_told_apart_by_id_then_index_then_position() {
    let (zero, one, two) = (Some(0), Some(1), Some(2));
    let (start, first, second) = (r#"{"n":"#, "1}", "2}");
    for (case, parts) in [
        (
            "interleaved",
            [(zero, "a", "f", start), (one, "b", "f", start), (zero, "", "", first), (one, "", "", second)],
        ),
        ("from one", [(one, "a", "f", start), (one, "", "", first), (two, "b", "f", start), (two, "", "", second)]),
        (
            "ids only",
            [(None, "a", "f", start), (None, "b", "f", start), (None, "a", "", first), (None, "b", "", second)],
        ),
        (
            "one index",
            [(zero, "a", "f", start), (zero, "", "", first), (zero, "b", "f", start), (zero, "", "", second)],
        ),
        ("one id", [(zero, "a", "f", start), (zero, "a", "", first), (one, "a", "f", start), (one, "a", "", second)]),
        ("neither", [(None, "", "f", start), (None, "", "", first), (None, "", "f", start), (None, "", "", second)]),
        ("new ids", [(zero, "a", "f", start), (zero, "b", "", first), (one, "c", "f", start), (one, "d", "", second)]),
        (
            "repeats",
            [(zero, "a", "f", start), (zero, "a", "f", first), (one, "b", "f", start), (one, "b", "f", second)],
        ),
        ("late name", [(zero, "a", "", start), (zero, "", "f", first), (one, "b", "", start), (one, "", "f", second)]),
    ] {
        assert_eq!(chat_calls(&parts), [r#"f {"n":1}"#, r#"f {"n":2}"#], "{case}");
    }
    assert_eq!(chat_calls(&[(zero, "a", "f", "{}"), (zero, "a", "f", ""), (one, "", "", "")]), ["f {}"]);
}

#[test]
fn missing_repeated_and_odd_ids_are_replaced() {
    for api in APIS {
        let mut conversation = conversation(api);
        conversation.push_reply(&Said::calling(&[("old", "f", "{}")]).read(&conversation, api));
        let said = Said::calling(&["new", "new", "old", "", "functions.f:0"].map(|id| (id, "f", "{}"))).thinking();
        let reply = said.read(&conversation, api);
        conversation.push_reply(&reply);
        let request = sent(&conversation).to_string();
        assert_eq!((reply.calls.len(), &*reply.calls[0].id), (5, "new"));
        for id in reply.calls.iter().map(|call| &*call.id).chain(["old"]) {
            assert!(replay::is_portable_id(id));
            assert_eq!(request.matches(&format!("\"{id}\"")).count(), 1, "{id} in {request}");
        }
    }
}

#[test]
fn no_arguments_are_an_empty_object_unless_the_limit_cut_them() {
    for api in APIS {
        let said = Said { cut: true, ..Said::calling(&[("a", "f", ""), ("b", "f", "")]) };
        let calls = said.read(&conversation(api), api).calls;
        assert_eq!([&calls[0].arguments, &calls[1].arguments], ["{}", ""]);
    }
}

#[test]
fn a_reply_that_used_every_token_is_cut_whatever_the_server_says() {
    let conversation = begin(&Endpoint { max_output_tokens: Some(7), ..endpoint(Api::Responses) }, "Be brief.");
    assert!(Said::calling(&[("a", "f", "{")]).read(&conversation, Api::Responses).cut);
}

#[test]
fn nul_and_lone_surrogates_become_replacement_characters() {
    for api in APIS {
        let said = Said { text: "a\0b§".into(), ..Said::calling(&[("a", "f\0", "\0")]) };
        let wire = wire(&said.events(api, 9)).replace('§', r"\ud83d");
        let reply = read_chunks(&conversation(api), [wire.into()]).unwrap();
        assert_eq!([&reply.text, &reply.calls[0].name, &reply.calls[0].arguments], ["a�b�", "f�", "�"]);
    }
}

#[test]
fn usage_is_read_from_deepseek_and_estimated_where_there_is_none() {
    let conversation = conversation(Api::Chat);
    let mut events = vec![chat_delta(json!({"content": "12345678"})), chat_finish("stop")];
    let estimate = Usage { input: conversation.bytes().div_ceil(4) as u64, output: 2, ..Usage::default() };
    assert_eq!(read(&conversation, &events).unwrap().usage, estimate);
    events[1]["usage"] = json!({"prompt_tokens": 9, "prompt_cache_hit_tokens": 8, "completion_tokens": 1});
    let reported = Usage { input: 9, cache_read: 8, cache_write: 0, output: 1 };
    assert_eq!(read(&conversation, &events).unwrap().usage, reported);
}

#[test]
fn an_endless_reply_is_given_up() {
    let piece = "x".repeat(1 << 16);
    let start = wire(&[json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text"}})]);
    for (api, repeated) in [
        (Api::Chat, wire(&[chat_delta(json!({"content": piece}))])),
        (Api::Chat, wire(&[chat_delta(json!({"tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}))])),
        (Api::Chat, format!("data: {piece}\n")),
        (Api::Responses, wire(&[json!({"type": "response.output_text.delta", "delta": piece})])),
        (Api::Messages, wire(&[json!({"type": "content_block_delta", "index": 0, "delta": {"text": piece}})])),
    ] {
        let chunks = std::iter::once(start.clone().into()).chain(std::iter::repeat(Bytes::from(repeated)));
        let failure = read_chunks(&conversation(api), chunks).unwrap_err();
        assert!(failure.message.contains("passed 4 MiB or 256 calls"), "{failure}");
    }
}
