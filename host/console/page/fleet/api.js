// Requests to `host ui`.

import { request } from "../request.js";
import { currentToken } from "../token.js";

// A job's history is read from the store when it is asked for.
const TIMEOUT_MS = 60_000;

export function get(path, parameters = {}) {
  const query = String(new URLSearchParams(parameters));
  return request(query ? `api/${path}?${query}` : `api/${path}`, { token: currentToken(), timeoutMs: TIMEOUT_MS });
}
