      * Writes one record with every kind of field.
       IDENTIFICATION DIVISION.
       PROGRAM-ID. WRITER.
       DATA DIVISION.
       WORKING-STORAGE SECTION.
       COPY "every.cpy".
       PROCEDURE DIVISION.
           MOVE 5 TO ITEM-COUNT
           MOVE SPACES TO EVERY
           MOVE 2 TO ITEM-COUNT
           MOVE 'a"b' TO TEXT-X
           MOVE "XYZ" TO TEXT-A
           MOVE "r" TO TEXT-RIGHT
           MOVE -1234.5 TO EDITED
           MOVE 12.3 TO PLAIN
           MOVE -120 TO TRAIL
           MOVE 456 TO LEAD
           MOVE -1.05 TO TRAIL-SEP
           MOVE 7 TO LEAD-SEP
           MOVE 42000 TO THOUSANDS
           MOVE -0.0012 TO TINY
           MOVE 9876 TO PACK-EVEN
           MOVE -1234567890123456789012.123456789 TO PACK-LONG
           MOVE -9999 TO HALF
           MOVE "O" TO FLAG
           MOVE 1234567.89 TO FULL-WORD
           MOVE 999999999999999999 TO DOUBLE-WORD
           COMPUTE NATIVE-HALF = 65535
           MOVE -118.625 TO SHORT-FLOAT
           MOVE 0.5 TO LONG-FLOAT
           MOVE -7654321 TO AS-NUMBER
           MOVE "1234" TO EVERY (FUNCTION LENGTH (EVERY) - 9 : 4)
           MOVE 1 TO ITEM (1)
           MOVE -2 TO ITEM (2)
           DISPLAY EVERY WITH NO ADVANCING
           STOP RUN.
