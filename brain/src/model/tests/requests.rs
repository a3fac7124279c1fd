use super::*;

fn answer(conversation: &mut Conversation, reply: &Reply) {
    conversation.push_reply(reply);
    let results = reply.calls.iter().map(|call| ToolResult { call, text: "", images: &[], failed: true });
    conversation.push_results(&Vec::from_iter(results));
}

#[test]
fn each_request_extends_the_last_in_the_same_buffer() {
    for api in APIS {
        let mut conversation = conversation(api);
        for step in 0..20 {
            let before = conversation.request().to_vec();
            let reply = Said::calling(&[(&format!("c{step}"), "bash", "{}")]).thinking().read(&conversation, api);
            answer(&mut conversation, &reply);
            conversation.push_input("And this.", &[]);
            assert!(conversation.request().starts_with(&before[..before.len() - "]}".len()]));
            assert!(sent(&conversation).is_object());
        }
        assert_eq!(conversation.request().as_ptr(), conversation.request().as_ptr());
        assert_eq!(conversation.request().len(), conversation.bytes());
    }
}

#[test]
fn anthropic_gets_results_first_in_one_user_message_and_cache_marks() {
    let mut conversation = conversation(Api::Messages);
    let reply = Said::calling(&[("a", "bash", r#"{"n":1}"#)]).thinking().read(&conversation, Api::Messages);
    answer(&mut conversation, &reply);
    conversation.push_input("And this.", &[]);
    let cache = json!({"type": "ephemeral"});
    let expected = json!({
        "model": "model", "stream": true, "max_tokens": 32000, "cache_control": cache,
        "system": [{"type": "text", "text": "Be brief.", "cache_control": cache}],
        "tools": [{"name": "bash", "description": "Runs it.", "input_schema": {"type": "object"}}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Go."}]},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "hmm", "signature": "Eq"},
                {"type": "tool_use", "id": "a", "name": "bash", "input": {"n": 1}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": "(no output)", "is_error": true},
                {"type": "text", "text": "And this."},
            ]},
        ],
    });
    assert_eq!(sent(&conversation), expected);
}

#[test]
fn blocks_go_back_only_where_they_hold() {
    for api in APIS {
        let reply = Said::calling(&[("a", "bash", "{}")]).thinking().read(&conversation(api), api);
        let stored: Reply = serde_json::from_str(&serde_json::to_string(&reply).unwrap()).unwrap();
        let replayed = |endpoint: Endpoint, system| {
            let mut conversation = begin(&endpoint, system);
            answer(&mut conversation, &stored);
            sent(&conversation).to_string().contains("hmm")
        };
        let unbound = api == Api::Chat;
        assert!(replayed(endpoint(api), "Be brief."));
        assert!(!replayed(Endpoint { model: "other".into(), ..endpoint(api) }, "Be brief."));
        assert_eq!(replayed(endpoint(api), "Be long."), unbound);
        assert_eq!(replayed(Endpoint { key: Some("sk-other-5678".into()), ..endpoint(api) }, "Be brief."), unbound);
        for other in APIS {
            assert_eq!(replayed(endpoint(other), "Be brief."), other == api);
        }
    }
}

#[test]
fn chat_reasoning_goes_back_by_its_own_name_and_deepseek_always_gets_some() {
    let replayed = |model: &str, delta: Value| {
        let mut conversation = begin(&Endpoint { model: model.into(), ..endpoint(Api::Chat) }, "Be brief.");
        let reply = read(&conversation, &[chat_delta(delta), chat_finish("stop")]).unwrap();
        conversation.push_reply(&reply);
        let mut message = sent(&conversation)["messages"][2].take();
        message.as_object_mut().unwrap().retain(|field, _| field.starts_with("reasoning"));
        message
    };
    assert_eq!(replayed("qwen", json!({"reasoning": "hmm"})), json!({"reasoning": "hmm"}));
    assert_eq!(replayed("qwen", json!({"reasoning": "", "reasoning_content": null})), json!({}));
    assert_eq!(replayed("alias", json!({"reasoning_content": ""})), json!({"reasoning_content": ""}));
    assert_eq!(replayed("DeepSeek-Flash", json!({})), json!({"reasoning_content": ""}));
}

#[test]
fn broken_calls_and_blank_replies_replay_in_a_valid_form() {
    let deep = format!(r#"{{"broken":{}{}}}"#, "[".repeat(126), "]".repeat(126));
    let calls = [
        ("a", "bash", r#"{"command": "broken"#),
        ("b", "broken name", r#"["broken"]"#),
        ("c", "bash", r#"{"half":"\ud83d"}"#),
        ("d", "bash", &deep),
    ];
    for api in APIS {
        for said in [Said::calling(&calls), Said::calling(&calls).thinking()] {
            let mut conversation = conversation(api);
            let reply = said.read(&conversation, api);
            assert_eq!(reply.calls, said.calls);
            answer(&mut conversation, &reply);
            let request = sent(&conversation).to_string();
            assert!(!request.contains("broken") && !request.contains("ud83d") && request.contains('�'), "{request}");
        }
        let mut conversation = conversation(api);
        conversation.push_reply(&Said { text: "\n".into(), ..Said::default() }.thinking().read(&conversation, api));
        let request = sent(&conversation).to_string();
        assert!(request.contains("(no reply)") && request.contains("hmm") == (api == Api::Chat), "{request}");
    }
}

#[test]
fn openai_and_other_chat_servers_get_the_fields_that_they_know() {
    let request = |url: &str| {
        let endpoint = Endpoint { url: url.parse().unwrap(), max_output_tokens: Some(9), ..endpoint(Api::Chat) };
        let request = sent(&begin(&endpoint, "Be brief."));
        json!(["max_tokens", "max_completion_tokens", "prompt_cache_key"].map(|field| &request[field]))
    };
    assert_eq!(request("https://api.openai.com/v1"), json!([null, 9, "ses_1"]));
    assert_eq!(request("https://api.deepseek.com"), json!([9, null, null]));
}

#[test]
fn extra_fields_add_replace_and_remove_but_leave_the_messages() {
    let extra = json!({"reasoning_effort": "low", "model": "other", "stream_options": [], "messages": 1});
    let endpoint = Endpoint { extra: serde_json::from_value(extra).unwrap(), ..endpoint(Api::Chat) };
    let request = sent(&begin(&endpoint, "Be brief."));
    assert_eq!([&request["reasoning_effort"], &request["model"]], ["low", "other"]);
    assert_eq!((request.get("stream_options"), &request["messages"][1]["content"]), (None, &json!("Go.")));
}

#[test]
fn a_base_is_taken_as_people_write_it() {
    for (api, base, expected) in [
        (Api::Chat, "", "/chat/completions"),
        (Api::Chat, "/v1/", "/v1/chat/completions"),
        (Api::Chat, "/v1/chat/completions", "/v1/chat/completions"),
        (Api::Responses, "/openai/v1?api-version=1", "/openai/v1/responses?api-version=1"),
        (Api::Messages, "/v1", "/v1/messages"),
        (Api::Messages, "/anthropic", "/anthropic/v1/messages"),
        (Api::Messages, "/v1/messages", "/v1/messages"),
    ] {
        let endpoint = Endpoint { url: format!("http://127.0.0.1{base}").parse().unwrap(), ..endpoint(api) };
        assert_eq!(transport::url(&endpoint).as_str(), format!("http://127.0.0.1{expected}"));
    }
}

#[test]
fn the_first_provider_with_a_key_gives_the_preset() {
    let chosen = |set: &[(&str, &str)]| {
        let env = |name: &str| set.iter().find(|(variable, _)| *variable == name).map(|(_, key)| key.to_string());
        preset::preset(env).map(|found| (found.api, found.key))
    };
    assert_eq!(chosen(&[]), None);
    assert_eq!(chosen(&[("OPENAI_API_KEY", "o"), ("DEEPSEEK_API_KEY", " ")]), Some((Api::Responses, "o".into())));
    assert_eq!(chosen(&[("OPENAI_API_KEY", "o"), ("ANTHROPIC_API_KEY", "a\r\n")]), Some((Api::Messages, "a".into())));
    assert_eq!(chosen(&[("DEEPSEEK_API_KEY", "d")]), Some((Api::Chat, "d".into())));
}
