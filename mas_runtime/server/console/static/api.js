// Calls the server's public routes. URLs are relative to /console, so that a proxy may add a path prefix.

const KEY = "mas-ctl.key";

/** The typed key. It lasts as long as the tab, and is no cookie, so the browser never sends it by itself. */
export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

export class ApiError extends Error {
  /** `body` is the server's error reply. */
  constructor({ error, request_id }, status = 0) {
    super(error.message);
    Object.assign(this, { code: error.code, requestId: request_id, status });
  }
}

const failure = (code, message, status) => new ApiError({ error: { code, message } }, status);
const unreachable = (error) =>
  error.name === "AbortError" ? error : failure("unreachable", "The server cannot be reached. Check your connection.");

export const sessionPath = (name, below = "") => `sessions/${encodeURIComponent(name)}${below}`;

/** The JSON reply of a route below /v1. With a `body`, the method is POST. Rejects with an ApiError. */
export async function api(path, options) {
  const text = await (await request(path, options)).text();
  return text && JSON.parse(text, keepLongNumbers);
}

/** An approver must see an id such as 9007199254740993 as it is, and a double would round it. */
const keepLongNumbers = (_, value, context) =>
  context && typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER
    ? JSON.rawJSON(context.source)
    : value;

/** Resolves to an iterator over the data of a route's Server-Sent Events. EventSource cannot send the key. */
export const events = async (path, options) => dataOf(await request(path, options));

async function* dataOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (;;) {
    const { done, value } = await reader.read().catch((error) => Promise.reject(unreachable(error)));
    if (done) return;
    const lines = value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6), keepLongNumbers);
  }
}

async function request(path, { body, method = body ? "POST" : "GET", query = {}, headers = {}, signal } = {}) {
  const url = new URL(`v1/${path}`, location.href);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  if (body) headers["Content-Type"] = "application/json";
  if (key.get()) headers.Authorization = `Bearer ${key.get()}`;
  const options = { method, headers, body: JSON.stringify(body), signal, redirect: "manual", cache: "no-store" };
  const response = await fetch(url, options).catch((error) => Promise.reject(unreachable(error)));
  if (response.ok) return response;
  // A sign-in proxy redirects to its own page once the user's sign-in has expired.
  const status = response.type === "opaqueredirect" ? 401 : response.status;
  const reply = await response.json().catch(() => null);
  const error = reply?.error?.message
    ? new ApiError(reply, status)
    : failure("proxy", `The server answered with status ${status}.`, status);
  if (status === 401) dispatchEvent(new CustomEvent("signed-out", { detail: error }));
  throw error;
}
