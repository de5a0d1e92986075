// What the browser keeps for the page. It may be set to keep nothing, and the page then works without.

function kept(name) {
  const tried = (use, otherwise) => {
    try {
      return use(window[name]);
    } catch {
      return otherwise;
    }
  };
  return {
    get: (key) => tried((storage) => JSON.parse(storage.getItem(key)), null),
    set: (key, value) => tried((storage) => storage.setItem(key, JSON.stringify(value))),
    remove: (key) => tried((storage) => storage.removeItem(key)),
    keys: () => tried((storage) => Object.keys(storage), []),
  };
}

export const lasting = kept("localStorage");
export const thisTab = kept("sessionStorage");
