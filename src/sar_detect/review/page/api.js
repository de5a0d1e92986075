// The server's routes. Their addresses are relative, since `app` serves each search under one of its own.

const GIVE_UP_MS = 60_000; // a connection that the Wi-Fi has dropped may never fail by itself
const headers = {};

// An error with no `status` means that nothing answered.
async function request(path, options = {}) {
  const response = await fetch(path, { ...options, headers: { ...headers, ...options.headers } }).catch(() => {
    throw new Error("sar-detect is not answering.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

const withQuery = (path, query) => (query ? `${path}?${new URLSearchParams(query)}` : path);
const inTime = () => ({ signal: AbortSignal.timeout(GIVE_UP_MS) });

export const get = async (path, query) => (await request(withQuery(path, query), inTime())).json();

export async function post(path, body = {}) {
  const content = { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await request(path, { method: "POST", ...content, ...inTime() })).json();
}

// The server then refuses this page if it is started again on another search.
export const keepTo = (id) => (headers.Search = id);
export const getPhoto = async (key) => (await request(withQuery("photo", { key }))).blob();
export const getExport = (path, min_score) => request(withQuery(path, { min_score }));
export const twinUrl = (sighting, key) => withQuery("twin", { id: sighting.id, key });
export const cropUrl = (sighting) => withQuery("crop", { id: sighting.id });
