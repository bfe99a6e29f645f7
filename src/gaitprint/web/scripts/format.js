// Text formatting.

export const collator = new Intl.Collator(undefined, { numeric: true });
export const formatCount = (count, singular, plural = `${singular}s`) => `${count} ${count === 1 ? singular : plural}`;
export const formatOffset = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
export const formatOffsetRange = ({ start_s, end_s }) => `${formatOffset(start_s)}–${formatOffset(end_s)}`;
export const formatDirection = (direction) => (direction === "frontal" ? "from the front" : `going ${direction}`);
export const formatDecision = ({ name, possibly }) => name ?? (possibly ? `possibly ${possibly}` : "unknown");

// Return `error` as a sentence. A message from the server may begin with a name, so it is never capitalized.
export const formatError = (error, prefix) => (error.status ? `${prefix}: ${error.message}.` : error.message);
