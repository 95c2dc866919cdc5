// The REST API. A failure is an Error, with the server's `status` and `fields` where it answered.

const DEADLINE_MS = 60000;

export const session = {};
export const isAdmin = () => session.role === "admin";

// A seed may be too large for a JavaScript number, and the server takes it as text too.
const keepSeeds = (key, value, context) => (key === "seed" && Number.isInteger(value) && context?.source) || value;

async function request(method, path, headers, body) {
  let response;
  try {
    response = await fetch(`api/${path}`, { method, headers, body, signal: AbortSignal.timeout(DEADLINE_MS) });
  } catch {
    throw new Error("The coordinator is not answering.");
  }
  if (response.status === 401 && path !== "sign-in") location.replace(`sign-in${location.hash}`);
  if (response.ok) return response.text();
  const { detail = `The coordinator answered ${response.status}.`, fields } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail), { status: response.status, fields });
}

export const get = async (path) => JSON.parse(await request("GET", path));
export const getExactly = async (path) => JSON.parse(await request("GET", path), keepSeeds);

export async function send(method, path, body) {
  const headers = { "X-CSRF-Token": session.csrf_token ?? "", "Content-Type": "application/json" };
  const text = await request(method, path, headers, JSON.stringify(body));
  return text && JSON.parse(text);
}

// Returns a function that fetches `path()` and draws it if it changed, so that selected text and focus survive.
export function follow(path, draw) {
  let drawn;
  return async (fresh) => {
    const asked = path();
    const text = await request("GET", asked, fresh ? {} : { "Cache-Control": "max-stale" });
    if (text === drawn || asked !== path()) return;
    await draw(JSON.parse(text));
    drawn = text;
  };
}
