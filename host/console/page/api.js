// Requests to the job's server.

import { request } from "./request.js";
import { currentToken } from "./token.js";

const TIMEOUT_MS = 5000;

/** By this the server knows each tab, and waits at the job's end until the tab has seen it. */
const TAB = Math.random().toString(36).slice(2);

export const getStatus = () => request(`api/status?tab=${TAB}`, { timeoutMs: TIMEOUT_MS });

/** Whether a request failed for want of the right token. */
export const isRefusal = (error) => [401, 403].includes(error.status);

export function requestWithToken(method, path, body, token = currentToken()) {
  return request(path, { method, body, token, timeoutMs: TIMEOUT_MS });
}
