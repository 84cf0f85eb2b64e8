"""The server's side of each wire format: it writes replies, and reads requests into one common form."""

import json
from dataclasses import dataclass

from tests.llm.loopback import chunk, completion, http, stream


@dataclass
class Answer:
    """What a model replies, in no particular format."""

    text: str = ""
    calls: tuple = ()  # Pairs of an id and the arguments for the tool `note`.
    signature: str = ""  # If set, the model has reasoned, and wants this back.
    finish: str = "stop"  # Or `length`, or `content_filter`.
    sent: int = 30  # Includes `cached` and `written`.
    cached: int = 0
    written: int = 0


def pieces(text):
    return [text[at : at + 5] for at in range(0, len(text), 5)]


class ChatCompletions:
    model, path, key_header, limit = "gpt-5.2", "/v1/chat/completions", "authorization", "max_completion_tokens"

    def whole(self, answer):
        finish = "tool_calls" if answer.calls else answer.finish
        details = {"cached_tokens": answer.cached, "cache_write_tokens": answer.written}
        usage = {"prompt_tokens": answer.sent, "completion_tokens": 7, "total_tokens": answer.sent + 7}
        message = {"content": answer.text}
        if answer.signature:
            message["reasoning_details"] = [{"type": "reasoning.text", "text": "Hm.", "signature": answer.signature}]
        if answer.calls:
            message["tool_calls"] = [
                {
                    "index": at,
                    "id": id,
                    "type": "function",
                    "function": {"name": "note", "arguments": json.dumps(given)},
                }
                for at, (id, given) in enumerate(answer.calls)
            ]
        return completion(message, finish, usage=usage | {"prompt_tokens_details": details})

    def events(self, answer):
        whole = self.whole(answer)
        (choice,) = whole["choices"]
        head = chunk(choice["message"] | {"content": ""})
        ending = [chunk({}, choice["finish_reason"]), whole | {"choices": []}, "[DONE]"]
        return [head, *map(chunk, pieces(answer.text)), *ending]

    def stream_error(self, message):
        return {"error": {"message": message, "code": 429}}

    def read(self, body):
        """The conversation as a list of (kind, value)."""
        items = []
        for message in body["messages"]:
            items += [("signature", each["signature"]) for each in message.get("reasoning_details", ())]
            if message["role"] == "tool":
                items.append(("result", (message["tool_call_id"], message["content"])))
            else:
                items += self.parts(message["role"], message.get("content"))
            for call in message.get("tool_calls") or ():
                items.append(("call", (call["id"], json.loads(call["function"]["arguments"]))))
        return items

    def parts(self, role, content):
        if not isinstance(content, list):
            return [(role, content)] if content else []
        return [(role, part["text"]) if "text" in part else ("attachment", self.data_url(part)) for part in content]

    def data_url(self, part):
        return part["image_url"]["url"] if part["type"] == "image_url" else part["file"]["file_data"]

    def schemas(self, body):
        return [tool["function"]["parameters"] for tool in body["tools"]]


class Responses(ChatCompletions):
    model, path, limit = "gpt-6-luna", "/v1/responses", "max_output_tokens"

    def whole(self, answer):
        output = []
        if answer.signature:
            summary = [{"type": "summary_text", "text": "Hm."}]
            output.append(
                {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": answer.signature}
            )
        if answer.text:
            content = [{"type": "output_text", "text": answer.text, "annotations": []}]
            phase = "commentary" if answer.calls else "final_answer"
            head = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
            output.append(head | {"phase": phase, "content": content})
        for id, given in answer.calls:
            call = {"call_id": id, "name": "note", "arguments": json.dumps(given)}
            output.append({"type": "function_call", "id": f"fc_{id}", "status": "completed", **call})
        usage = {
            "input_tokens": answer.sent,
            "input_tokens_details": {"cached_tokens": answer.cached, "cache_write_tokens": answer.written},
            "output_tokens": 7,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": answer.sent + 7,
        }
        reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(answer.finish)
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": self.model,
            "error": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "output": output,
            "usage": usage,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
        }

    def events(self, answer):
        whole = self.whole(answer)
        events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}]
        for index, item in enumerate(whole["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            empty = item | {name: type(item[name])() for name in item.keys() & {"arguments", "content"}}
            events.append({"type": "response.output_item.added", "output_index": index, "item": empty})
            if item["type"] == "function_call":
                kind, texts = "function_call_arguments", pieces(item["arguments"])
            elif item["type"] == "message":
                kind, texts, place = "output_text", pieces(answer.text), place | {"content_index": 0, "logprobs": []}
            else:
                kind, texts, place = "reasoning_summary_text", ["Hm."], place | {"summary_index": 0}
            events += [{"type": f"response.{kind}.delta", **place, "delta": text} for text in texts]
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        events.append({"type": f"response.{whole['status']}", "response": whole})
        return [event | {"sequence_number": number} for number, event in enumerate(events)]

    def stream_error(self, message):
        failed = self.whole(Answer()) | {
            "status": "failed",
            "error": {"code": "rate_limit_exceeded", "message": message},
        }
        return {"type": "response.failed", "sequence_number": 9, "response": failed}

    def read(self, body):
        items = self.parts("system", body.get("instructions"))
        for item in body["input"]:
            if item["type"] == "reasoning":
                items.append(("signature", item["encrypted_content"]))
            elif item["type"] == "function_call":
                items.append(("call", (item["call_id"], json.loads(item["arguments"]))))
            elif item["type"] == "function_call_output":
                items.append(("result", (item["call_id"], self.parts("", item["output"])[0][1])))
            else:
                items += self.parts(item["role"], item["content"])
        return items

    def data_url(self, part):
        return part["image_url"] if part["type"] == "input_image" else part["file_data"]

    def schemas(self, body):
        return [tool["parameters"] for tool in body["tools"]]


class Messages(ChatCompletions):
    model, path, key_header, limit = "anthropic/claude-sonnet-5-5", "/v1/messages", "x-api-key", "max_tokens"

    def whole(self, answer):
        content = [{"type": "thinking", "thinking": "Hm.", "signature": answer.signature}] if answer.signature else []
        content += [{"type": "text", "text": answer.text}] if answer.text else []
        content += [{"type": "tool_use", "id": id, "name": "note", "input": given} for id, given in answer.calls]
        usage = {
            "input_tokens": answer.sent - answer.cached - answer.written,
            "cache_read_input_tokens": answer.cached,
            "cache_creation_input_tokens": answer.written,
            "output_tokens": 7,
        }
        stop = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}[answer.finish]
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-5-5"}
        return head | {"content": content, "stop_reason": "tool_use" if answer.calls else stop, "usage": usage}

    def events(self, answer):
        whole = self.whole(answer)
        opening = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
        for index, block in enumerate(whole["content"]):
            if block["type"] == "tool_use":
                empty = {"input": {}}
                deltas = [
                    {"type": "input_json_delta", "partial_json": each} for each in pieces(json.dumps(block["input"]))
                ]
            elif block["type"] == "thinking":
                empty = {"thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": letter} for letter in block["thinking"]]
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            else:
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": each} for each in pieces(block["text"])]
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        ending = {
            "type": "message_delta",
            "delta": {"stop_reason": whole["stop_reason"]},
            "usage": {"output_tokens": 7},
        }
        return [*events, ending, {"type": "message_stop"}]

    def stream_error(self, message):
        return {"type": "error", "error": {"type": "rate_limit_error", "message": message}}

    def read(self, body):
        items = self.parts("system", body.get("system"))
        for message in body["messages"]:
            for block in message["content"]:
                if block["type"] == "thinking":
                    items.append(("signature", block["signature"]))
                elif block["type"] == "tool_use":
                    items.append(("call", (block["id"], block["input"])))
                elif block["type"] == "tool_result":
                    items.append(("result", (block["tool_use_id"], self.parts("", block["content"])[0][1])))
                else:
                    items += self.parts(message["role"], [block])
        return items

    def data_url(self, part):
        return "data:{media_type};base64,{data}".format(**part["source"])

    def schemas(self, body):
        return [tool["input_schema"] for tool in body["tools"]]


CHAT, RESPONSES, MESSAGES = ChatCompletions(), Responses(), Messages()


def served(wire, streaming, *args, **fields):
    """The HTTP response for an Answer."""
    answer = Answer(*args, **fields)
    return stream(*wire.events(answer)) if streaming else http(wire.whole(answer))


def refusal(message, status=400, code="invalid_request_error", **headers):
    """All three formats wrap an error alike."""
    return http({"type": "error", "error": {"type": code, "message": message}}, status, **headers)
