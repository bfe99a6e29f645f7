// Requests to the server.

const token = new URLSearchParams(location.search).get("token");
const SERVER_STOPPED_MESSAGE = "The server has stopped. Start gaitprint serve again, and open the new link that it prints.";

// A failed request. `status` is undefined if the server was unreachable, and `isOverridable` is true if `insist` helps.
export class ApiError extends Error {
  constructor(message, status, isOverridable = false) {
    super(message);
    Object.assign(this, { status, isOverridable });
  }
}

// Return the URL of `path` with the token in its query, because <video> and links cannot send an Authorization header.
export const buildApiUrl = (path) => `/api/${path}?${new URLSearchParams({ token })}`;

async function sendRequest(method, path, { query = {}, json, body, signal } = {}) {
  const headers = { authorization: `Bearer ${token}`, "content-type": json ? "application/json" : "application/octet-stream" };
  const request = { method, headers, signal, body: json ? JSON.stringify(json) : body };
  const response = await fetch(`/api/${path}?${new URLSearchParams(query)}`, request).catch((error) => {
    throw signal?.aborted ? error : new ApiError(SERVER_STOPPED_MESSAGE);
  });
  if (response.ok) return response;
  // A restarted server has a new token.
  if (response.status === 401) throw new ApiError(SERVER_STOPPED_MESSAGE);
  const { detail, doubt } = await response.json().catch(() => ({ detail: "the server failed; see its terminal" }));
  throw new ApiError(detail, response.status, doubt);
}

// Send a request with the optional `query`, `json`, `body` and `signal` in `options`, and return the parsed response.
export async function callApi(method, path, options) {
  const response = await sendRequest(method, path, options);
  return response.status === 204 ? null : response.json();
}

// Return an object URL of the image or video at `path`. The caller must revoke it.
export async function fetchObjectUrl(path, signal) {
  const response = await sendRequest("GET", path, { signal });
  return URL.createObjectURL(await response.blob());
}

// Make the polling loop fetch the server's state immediately.
export const requestRefresh = () => dispatchEvent(new Event("refreshrequest"));
