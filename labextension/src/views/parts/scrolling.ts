import { useLayoutEffect, useRef } from "preact/hooks";

/** About the width of a letter of code, in pixels. */
export const CHARACTER = 7.3;

export interface Box {
  readonly x: number;
  readonly y: number;
  readonly width: number;
  readonly height: number;
}

/**
 * A ref for a scrolling element, which centres `box` whenever the box is out of sight.
 * Unlike `scrollIntoView`, it never scrolls the notebook.
 */
export function useKeptInView({ x, y, width, height }: Box) {
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const element = ref.current;
    if (!element) return;
    const keep = () => {
      const { scrollTop, scrollLeft, clientHeight, clientWidth } = element;
      if (y < scrollTop || y + height > scrollTop + clientHeight) {
        element.scrollTop = y - (clientHeight - height) / 2;
      }
      if (x < scrollLeft || x + width > scrollLeft + clientWidth) {
        element.scrollLeft = x - (clientWidth - width) / 2;
      }
    };
    // This also runs when an element that was hidden or detached gets its size.
    const observer = new ResizeObserver(keep);
    observer.observe(element);
    return () => observer.disconnect();
  }, [x, y, width, height]);
  return ref;
}
