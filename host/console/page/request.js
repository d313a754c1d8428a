// One request for JSON.

/** Fails with a message for the user. The error has a `status` if the request was refused. */
export async function request(path, { method, body, token, timeoutMs }) {
  // No header can carry other characters, so such a token would make the server seem to be down.
  if (/[^ -~]/.test(token ?? "")) {
    const message = "The token is wrong. WEIR_TOKEN may have only printable ASCII characters.";
    throw Object.assign(new Error(message), { status: 401 });
  }
  const headers = {};
  if (token) headers.Authorization = `Bearer ${token}`;
  if (body) headers["Content-Type"] = "application/json";
  const signal = AbortSignal.timeout(timeoutMs);
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), cache: "no-store", signal }).catch(() => {
    throw new Error("The server does not answer.");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const message = answer?.error ?? `The server's answer can't be read (status ${response.status}).`;
  throw Object.assign(new Error(message), { status: response.status });
}
