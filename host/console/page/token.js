// The token that a tab holds.

// Behind a proxy, several servers share one origin and so one storage.
const STORAGE_KEY = `weir-token:${new URL(".", location.href).pathname}`;

let token = withStorage((storage) => storage.getItem(STORAGE_KEY)) ?? "";

/** A browser may forbid storage. The token then lasts until the page is loaded again. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export const currentToken = () => token;

export function setToken(text) {
  token = text.trim();
  withStorage((storage) => (token ? storage.setItem(STORAGE_KEY, token) : storage.removeItem(STORAGE_KEY)));
}

/** The value of `#token=...`, or null. A plus sign is part of the token, not a space. */
export const tokenInAddress = () => new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
