// Small values that last: for the browser, or for as long as the tab is open.
// A browser may refuse either kind, and a value then lasts until the page is left.

function area(open) {
  const refused = new Map();
  return {
    get(name) {
      try {
        return refused.has(name) ? refused.get(name) : JSON.parse(open().getItem(`weft.1.${name}`)) ?? undefined;
      } catch {
        return undefined;
      }
    },
    // set removes the value if it is undefined.
    set(name, value) {
      try {
        if (value === undefined) open().removeItem(`weft.1.${name}`);
        else open().setItem(`weft.1.${name}`, JSON.stringify(value));
        refused.delete(name);
      } catch {
        refused.set(name, value);
      }
    },
  };
}

export const browserPrefs = area(() => localStorage), tabPrefs = area(() => sessionStorage);
