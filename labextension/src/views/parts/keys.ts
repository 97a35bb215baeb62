/** A handler for a row or column of buttons: the two keys press the one before or after. */
export function moveFocus(before: string, after: string) {
  return (event: KeyboardEvent) => {
    if (event.key !== before && event.key !== after) return;
    const buttons = [...(event.currentTarget as HTMLElement).querySelectorAll("button")];
    const index = buttons.indexOf(event.target as HTMLButtonElement);
    const next = buttons[index + (event.key === after ? 1 : -1)];
    event.preventDefault();
    next?.focus();
    next?.click();
  };
}
